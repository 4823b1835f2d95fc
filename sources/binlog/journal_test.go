package binlog

import (
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
)

func TestAJournalLeavesOutOnlyWhatEverySnapshotShows(t *testing.T) {
	server := uuid.UUID{1}
	sees, err := parseGTIDs(server.String() + ":1-5:7")
	require.NoError(t, err)
	for name, c := range map[string]struct {
		vary   func(*session, *journal)
		needed bool
	}{
		"a backlog":                  {func(*session, *journal) {}, false},
		"logged and not yet visible": {func(s *session, _ *journal) { s.tx.id.number = 6 }, true},
		"later":                      {func(s *session, _ *journal) { s.tx.id.number = 8 }, true},
		"without GTIDs":              {func(s *session, _ *journal) { s.past.next.sees = nil }, true},
		"only prepared":              {func(s *session, _ *journal) { s.tx.xa = &chunk{} }, true},
		"no snapshot yet":            {func(s *session, _ *journal) { s.past.next = nil }, true},
		"an older snapshot":          {func(s *session, _ *journal) { s.past.current = &snapshot{ctx: t.Context()} }, true},
		"an older version":           {func(_ *session, j *journal) { j.entries = []entry{{}} }, true},
		"an emptied table":           {func(_ *session, j *journal) { j.whole = true }, true},
	} {
		s, j := &session{past: past{next: &snapshot{sees: sees}}, tx: transaction{id: gtid{server: server, number: 5}}}, &journal{}
		c.vary(s, j)
		require.Equal(t, c.needed, s.needs(j), name)
	}
}
