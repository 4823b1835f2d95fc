package wire

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/sinks"
)

func TestVersion1IsReadAndWritten(t *testing.T) {
	stored := golden.Read(t, "record.v1.json")
	deletes, committed, err := ReadRecord(stored)
	require.NoError(t, err)
	require.Equal(t, []sinks.Delete{
		{Rule: "orders", Key: "order:1"}, {Rule: "orders", Key: "名:2"}, {Rule: "orders", Key: "order:\xff\x00"},
		{Rule: "members", Op: sinks.OpField, Key: "roles:5", Field: "7"}, {Rule: "members", Op: sinks.OpPattern, Key: "group:5:page:*"},
	}, deletes.Unpack(nil))
	require.Equal(t, [][]byte{stored}, Records(deletes.Unpack(nil), committed))
}

func TestAnyBytesComeBackWholeInSmallRecords(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	text := func() string {
		b, highest := make([]byte, r.IntN(1<<r.IntN(15))), 1<<(5+r.IntN(4))
		for i := range b {
			b[i] = byte(r.IntN(highest))
		}
		return string(b)
	}
	want, got := map[sinks.Delete]int{}, map[sinks.Delete]int{}
	var deletes []sinks.Delete
	for range 1000 {
		d := sinks.Delete{Op: sinks.Op(r.IntN(3)), Key: text(), Rule: []string{"a", "b"}[r.IntN(2)], Node: []string{"", "mc-1:11211"}[r.IntN(2)]}
		if d.Op == sinks.OpField {
			d.Field = text()
		}
		deletes = append(deletes, d)
		want[d]++
	}
	for _, record := range Records(deletes, time.Now()) {
		require.LessOrEqual(t, len(record), maxBytes)
		part, _, err := ReadRecord(record)
		require.NoError(t, err)
		for _, d := range part.Unpack(nil) {
			got[d]++
		}
	}
	require.Equal(t, want, got)
}

func TestWhatIsNoRecordIsRefused(t *testing.T) {
	for _, value := range []string{
		"", "null", "{}", `{"v":2}`, `{"v":1,"deletes":[{"op":"flush"}]}`, `{"v":1,"deletes":[{"op":"field","keys":["k"]}]}`,
		`{"v":1,"deletes":[{"op":"key","base64":true,"keys":["!"]}]}`, `{"v":1,"deletes":[{"op":"key","keys":["` + "\xff" + `"]}]}`,
	} {
		_, _, err := ReadRecord([]byte(value))
		require.Error(t, err, value)
	}
}

func TestVersion1OfKeysThatTheCacheNamesIsReadAndWritten(t *testing.T) {
	named := []sinks.Delete{
		{Rule: "r", Op: sinks.OpMembers, Key: "tag:1", Field: "app:"}, {Rule: "r", Op: sinks.OpBump, Key: "gen:1"}, {Rule: "r", Op: sinks.OpCached, Key: "{@flush|md5}:p:1"},
	}
	stored := golden.Read(t, "record-v1-named.json")
	require.Equal(t, string(stored), string(Records(named, time.Time{})[0]))
	deletes, _, err := ReadRecord(stored)
	require.NoError(t, err)
	require.Equal(t, named, deletes.Unpack(nil))
}

func TestABumpKeepsTheTTLOfACounterThatItMakes(t *testing.T) {
	bumps := []sinks.Delete{{Rule: "r", Op: sinks.OpBump, Key: "gen:1", Field: "86400"}, {Rule: "r", Op: sinks.OpBump, Key: "gen:2"}}
	deletes, _, err := ReadRecord(Records(bumps, time.Time{})[0])
	require.NoError(t, err)
	require.Equal(t, bumps, deletes.Unpack(nil))
}
