package cascade

import (
	"testing"

	"github.com/google/uuid"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sources/binlog/internal/position"
)

// sees is a live Snapshot that shows some transactions.
type sees struct {
	Snapshot
	set *position.GTIDSet
}

func (s sees) Sees() *position.GTIDSet { return s.set }
func (sees) Alive() bool               { return true }

func TestAJournalLeavesOutOnlyWhatEverySnapshotShows(t *testing.T) {
	server := uuid.UUID{1}
	set, err := position.ParseGTIDs(server.String() + ":1-5:7")
	require.NoError(t, err)
	for name, c := range map[string]struct {
		vary   func(*snapshots, *journal, *Transaction)
		needed bool
	}{
		"a backlog":                  {func(*snapshots, *journal, *Transaction) {}, false},
		"logged and not yet visible": {func(_ *snapshots, _ *journal, tx *Transaction) { tx.ID.Number = 6 }, true},
		"later":                      {func(_ *snapshots, _ *journal, tx *Transaction) { tx.ID.Number = 8 }, true},
		"without GTIDs":              {func(s *snapshots, _ *journal, _ *Transaction) { s.next.rows = sees{} }, true},
		"only prepared":              {func(_ *snapshots, _ *journal, tx *Transaction) { tx.Prepared = true }, true},
		"no snapshot yet":            {func(s *snapshots, _ *journal, _ *Transaction) { s.next = nil }, true},
		"an older snapshot":          {func(s *snapshots, _ *journal, _ *Transaction) { s.current = &numbered{rows: sees{}} }, true},
		"an older version":           {func(_ *snapshots, j *journal, _ *Transaction) { j.entries = []entry{{}} }, true},
		"an emptied table":           {func(_ *snapshots, j *journal, _ *Transaction) { j.whole = true }, true},
	} {
		tr, j := &Tracker{snapshots: snapshots{next: &numbered{rows: sees{set: set}}}}, &journal{}
		tx := Transaction{ID: position.GTID{Server: server, Number: 5}}
		c.vary(&tr.snapshots, j, &tx)
		require.Equal(t, c.needed, tr.needs(j, tx), name)
	}
}

func (sees) Ping() {}
