package mongostream

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/sources"
)

var users = sources.Table{DB: "t", Name: "u"}

// readPage takes events in Extended JSON through a session that needs no server.
func readPage(t *testing.T, emit func(sources.Batch) error, events ...string) (*session, error) {
	watches := sources.Watches{{Table: users, Fields: []string{"_id", "tags"}, Changed: true}}
	st := newStream(&deployment{opts: Options{Options: sources.Options{Watches: watches, Location: time.UTC}}})
	st.emit = emit
	s := newSession(st, bson.Timestamp{})
	s.schema = &schema{bytewise: map[sources.Table]bool{users: true}}
	s.at.Collections = map[string]string{}
	for i := range maxStoredUUIDs { // so that it looks for no more
		s.at.Collections[fmt.Sprint("t.w", i)] = "01"
	}
	p := page{token: "820000000900000001"}
	for _, event := range events {
		var raw bson.Raw
		require.NoError(t, bson.UnmarshalExtJSON([]byte(event), false, &raw))
		p.events = append(p.events, raw)
	}
	return s, s.read(t.Context(), p)
}

const update = `{"operationType": "update", "ns": {"db": "t", "coll": "u"}, "documentKey": {"_id": 7.0}, "fullDocument": {"tags": ["a"]}, "changed": ["tags.0"]}`

func TestAPageGivesItsChangesAndGapsWithThePositionAfterThem(t *testing.T) {
	var got sources.Batch
	var change sources.Change
	keep := func(b sources.Batch) error {
		got, change = b, b.Changes[0]
		change.Before, change.After = slices.Clone(change.Before), slices.Clone(change.After)
		return nil
	}
	_, err := readPage(t, keep, update,
		`{"operationType": "rename", "ns": {"db": "t", "coll": "tmp"}, "to": {"db": "t", "coll": "u"}}`,
		`{"operationType": "invented", "ns": {"db": "t", "coll": "u"}}`)
	require.NoError(t, err)

	require.Equal(t, []sources.Value{{Kind: sources.Integer, Text: "7"}, {Kind: sources.List, Items: []sources.Value{{Kind: sources.Text, Text: "a"}}}}, change.After)
	require.Equal(t, sources.Unknown, change.Before[1].Kind, "the event has no pre-image")
	require.Equal(t, []string{"tags.0"}, change.Changed)
	require.Len(t, got.Gaps, 2)
	require.Equal(t, []sources.GapKind{sources.GapRename, sources.GapIncomplete}, []sources.GapKind{got.Gaps[0].Kind, got.Gaps[1].Kind})
	require.Equal(t, "820000000900000001", got.Position.Text)
}

func TestAPageThatWasNotTakenIsReadAgain(t *testing.T) {
	s, err := readPage(t, func(sources.Batch) error { return context.Canceled }, update)
	require.ErrorIs(t, err, context.Canceled)
	require.True(t, s.sent.isZero())
}
