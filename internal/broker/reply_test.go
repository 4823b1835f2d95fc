package broker

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"
	"github.com/stretchr/testify/require"
)

// wireForm lists what the library's encoding of a type depends on: the kind and the versions of each field.
func wireForm(t reflect.Type) (form []string) {
	switch {
	case t == reflect.TypeFor[protocol.RecordSet](), t == reflect.TypeFor[[]byte]():
		return []string{"batches"}
	case t.Kind() == reflect.Slice:
		return append([]string{"list"}, wireForm(t.Elem())...)
	case t.Kind() != reflect.Struct:
		return []string{t.Kind().String()}
	}
	for field := range t.Fields() {
		form = append(form, strings.TrimSuffix(field.Tag.Get("kafka"), ",nullable"))
		form = append(form, wireForm(field.Type)...)
	}
	return append(form, "end")
}

func TestTheLibraryDecodesIntoOurReply(t *testing.T) {
	require.Equal(t, wireForm(reflect.TypeFor[fetch.Response]()), wireForm(reflect.TypeFor[FetchReply]()))

	sent := &FetchReply{Topics: []TopicReply{{Topic: "t", Partitions: []PartitionReply{{HighWatermark: 7, Batches: []byte("never inflated")}}}}}
	for version := protocol.Fetch.MinVersion(); version <= protocol.Fetch.MaxVersion(); version++ {
		var wire bytes.Buffer
		require.NoError(t, protocol.WriteResponse(&wire, version, 1, sent))
		_, got, err := protocol.ReadResponse(&wire, protocol.Fetch, version)
		require.NoError(t, err)
		require.IsType(t, sent, got)
		require.Equal(t, []byte("never inflated"), got.(*FetchReply).Topics[0].Partitions[0].Batches)
	}
}
