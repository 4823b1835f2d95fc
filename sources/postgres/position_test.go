package postgres

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

func TestAStoredPositionOpensAndTellsABrokenHistory(t *testing.T) {
	stored := golden.Read(t, "position.v1.json")
	p, err := decode(sources.Position{State: stored})
	require.NoError(t, err)
	require.Equal(t, sources.Position{Text: "0/16B3748", State: stored}, p.encode())

	same := server.Pulse{Identity: p.Identity, Flushed: p.LSN}
	require.Empty(t, p.brokenBy(same, 2))
	require.Contains(t, p.brokenBy(same, 3), "timeline")
	require.Contains(t, p.brokenBy(server.Pulse{Identity: p.Identity, Flushed: p.LSN - 1}, 2), "past the end")
	require.Contains(t, p.brokenBy(server.Pulse{Identity: server.Identity{System: p.System}, Flushed: p.LSN}, 2), "recovered")
	require.Contains(t, p.brokenBy(server.Pulse{}, 2), "another cluster")

	_, err = decode(sources.Position{State: []byte(`{"v":1,"file":"binlog.000001"}`)})
	require.Error(t, err, "that of another kind of source")
}

func TestOnlyAPositionOfThisConnectionIsConfirmed(t *testing.T) {
	st := &stream{saved: func() sources.Position { return sources.Position{State: golden.Read(t, "position.v1.json")} }}
	require.EqualValues(t, 0x16B3748, st.confirmable(3))
	require.Zero(t, st.confirmable(4))
}
