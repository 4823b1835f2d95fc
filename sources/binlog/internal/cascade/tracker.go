// Package cascade finds the rows that foreign keys change, which most servers do not log.
// It does what the server did, on the rows as they were: those of a snapshot, and those
// in the journals of what was written after it. It reaches the server only through Server.
package cascade

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/memory"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// ErrRedefined says that a snapshot cannot read a table, since DDL has changed that.
var ErrRedefined = errors.New("the table has been redefined since the snapshot")

// A Server holds the rows.
type Server interface {
	// Snapshot takes one, which ends with ctx. Alone asks for Snapshot.Sees.
	Snapshot(ctx context.Context, alone bool) (Snapshot, error)
	// Weigh returns for each text one that is the same just for those which a column takes as equal.
	Weigh(ctx context.Context, t sources.Table, column string, texts []string) ([]string, error)
}

// A Snapshot shows the rows of one moment.
type Snapshot interface {
	// At is a point after which it shows nothing. It may lack commits from just before.
	At() position.Point
	// Sees holds transactions that it surely shows, or is nil.
	Sees() *position.GTIDSet
	// Children returns up to limit rows of e's child that refer to any of parents.
	Children(e *schema.Edge, fields []string, parents [][]sources.Value, limit int) ([][]sources.Value, error)
	// Alive reports whether it can still be read.
	Alive() bool
	// Ping asks the server whether it can. The server may end a transaction that is idle.
	Ping()
	Close()
}

// Options configure a Tracker.
type Options struct {
	// Server is nil where no snapshot is to be taken. Cascades are then gaps.
	Server Server
	// Age is how long a snapshot may be kept, or 0 if they are turned off.
	Age time.Duration
	// Graph returns the foreign keys at the current position.
	Graph  func() *schema.Graph
	Logger *slog.Logger
}

// A Tracker follows the cascades of one connection's events. It is for one goroutine.
type Tracker struct {
	opts      Options
	snapshots snapshots
	// graph is what the journals were opened for.
	graph    *schema.Graph
	journals map[sources.Table]*journal
	// memory counts all the journals.
	memory *memory.Account
	// exactFrom is the first generation whose snapshot needs no entry that is in doubt.
	exactFrom int

	fetched map[move][]*sources.Known // during one event
	weights map[weighed]string
}

// A Transaction is that of some steps.
type Transaction struct {
	ID position.GTID
	// Prepared says that it is an XA transaction, which may yet be rolled back.
	Prepared bool
}

// New returns a Tracker, which has no snapshot before Renew.
func New(opts Options) *Tracker {
	return &Tracker{memory: memory.Held.Open(), opts: opts, journals: map[sources.Table]*journal{}, weights: map[weighed]string{}}
}

// sync gives each child of the current graph a journal, and drops those that no longer fit.
func (tr *Tracker) sync() {
	g := tr.opts.Graph()
	if g == tr.graph {
		return
	}
	tr.graph = g
	if tr.opts.Server == nil || tr.opts.Age == 0 {
		return
	}
	for t, j := range tr.journals {
		if len(g.Into[t]) == 0 || !slices.Equal(j.columns, g.Columns(t)) || !slices.Equal(j.primary, g.Into[t][0].ChildDef.Primary) {
			tr.restart(j)
			delete(tr.journals, t)
		}
		j.byEdge = nil
	}
	for t, edges := range g.Into {
		if tr.journals[t] == nil {
			tr.journals[t] = &journal{columns: g.Columns(t), primary: edges[0].ChildDef.Primary, opened: tr.snapshots.generation}
			tr.snapshots.wanted = true
		}
	}
}

// Columns lists those that the steps of t must hold, or none if it takes no part in cascades.
func (tr *Tracker) Columns(t sources.Table) []string {
	tr.sync()
	if tr.journals[t] == nil && len(tr.graph.From[t]) == 0 {
		return nil
	}
	return tr.graph.Columns(t)
}

// Records reports whether t's inserts are wanted as steps too, and not only what can cascade.
func (tr *Tracker) Records(t sources.Table, tx Transaction) bool {
	tr.sync()
	return tr.needs(tr.journals[t], tx)
}

// Forget notes that rows somewhere in t were changed, and were not given as steps.
// Their cascades are gaps until there is a later snapshot.
func (tr *Tracker) Forget(t sources.Table) {
	tr.sync()
	for child, j := range tr.journals {
		if t.Covers(child) {
			tr.restart(j)
		}
	}
}

func (tr *Tracker) restart(j *journal) {
	tr.memory.Add(-j.trim(math.MaxInt))
	j.opened = tr.snapshots.generation
	tr.snapshots.wanted = true
	tr.fetched = nil
}

// Rewrite notes what DDL did to tables. Complete says that every later row will be given as a step.
func (tr *Tracker) Rewrite(effects []ddl.Effect, complete bool) {
	tr.sync()
	for _, e := range effects {
		if e.DropsKey { // under a name that the server chose, it is believed in until the catalogue is read
			tr.approximate()
		}
		for t, j := range tr.journals {
			if !e.Covers(t) {
				continue
			}
			tr.snapshots.wanted = true // a snapshot cannot read a table that was rebuilt
			if e.Refills || e.Empties {
				tr.restart(j)
				j.whole = e.Empties && complete
			}
		}
	}
}

// Commit takes the steps that were held for a prepared transaction.
func (tr *Tracker) Commit(held []Step, id position.GTID) {
	tr.sync()
	for _, st := range held {
		tr.record(st, Transaction{ID: id}, false)
	}
}

// Doubt notes that some of the steps so far were rolled back.
func (tr *Tracker) Doubt() {
	for _, j := range tr.journals {
		for i := range j.entries {
			j.entries[i].sure = false
		}
		j.last = nil
		j.lastFor = 0
	}
	tr.approximate()
}

// approximate notes that the journals may show rows which are gone. Until a snapshot has
// replaced them, a cascade may find too much, and must not take what it finds for gone.
func (tr *Tracker) approximate() { tr.exactFrom = tr.snapshots.generation + 2 }

func (tr *Tracker) isApproximate() bool {
	current := tr.snapshots.current
	return tr.exactFrom > 0 && (current == nil || current.generation < tr.exactFrom)
}
