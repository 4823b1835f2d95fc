package binlog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/invalidator/invalidator/sources"
)

// renewAfter is how soon a snapshot is replaced while the log grows. It bounds the undo
// that InnoDB must keep, and the journals.
const renewAfter = time.Second

// A snapshot is an open transaction that sees nothing which was logged after a point.
type snapshot struct {
	tx *sql.Tx
	// ctx ends at the snapshot's greatest age, and the transaction with it.
	ctx        context.Context
	release    context.CancelFunc
	at         point
	taken      time.Time
	generation int
	// sees holds transactions that it surely shows. It is set only where no older snapshot is alive.
	sees *gtidSet
}

func (sn *snapshot) alive() bool { return sn != nil && sn.ctx.Err() == nil }

func (sn *snapshot) close() {
	if sn != nil {
		sn.release()
	}
}

// A past is what a session knows of the rows that foreign keys can change.
type past struct {
	// current is older than the stream's position, and next waits for it.
	current, next *snapshot
	// generation counts the snapshots.
	generation int
	// wanted asks for a snapshot at once, and retryAt holds one back after a failure.
	wanted  bool
	retryAt time.Time

	// graph is what the journals were opened for.
	graph    *graph
	journals map[sources.Table]*journal
	bytes    int
	// sharpFrom is the first generation whose snapshot needs no entry that is in doubt.
	sharpFrom int

	fetched map[move][]*sources.Known // during one event
	weights map[weighed]string
}

// blur notes that the journals may show rows which are gone. Until a snapshot has
// replaced them, a cascade may find too much, and must not take what it finds for gone.
func (p *past) blur() { p.sharpFrom = p.generation + 2 }

func (p *past) blurred() bool {
	return p.sharpFrom > 0 && (p.current == nil || p.current.generation < p.sharpFrom)
}

// forget notes that t was changed in a way that its journal lacks.
func (p *past) forget(t sources.Table) {
	if j := p.journals[t]; j != nil {
		p.bytes -= j.trim(math.MaxInt)
		j.opened, p.wanted, p.fetched = p.generation, true, nil
	}
}

func (p *past) forgetAll() {
	for t := range p.journals {
		p.forget(t)
	}
}

func (p *past) endEvent() { p.fetched = nil }

// currentGraph returns the graph. If it is a new one, layouts are made anew, and each child gets a journal.
func (s *session) currentGraph() *graph {
	g, p := s.history.currentGraph(), &s.past
	if g == p.graph {
		return g
	}
	p.graph = g
	clear(s.layouts)
	if !s.takesSnapshots() {
		return g
	}
	for t, j := range p.journals {
		if len(g.into[t]) == 0 || !slices.Equal(j.columns, g.columns(t)) || !slices.Equal(j.primary, g.into[t][0].def.Primary) {
			p.forget(t)
			delete(p.journals, t)
		}
		j.byEdge = nil
	}
	for t, edges := range g.into {
		if p.journals[t] == nil {
			p.journals[t] = &journal{columns: g.columns(t), primary: edges[0].def.Primary, opened: p.generation}
			p.wanted = true
		}
	}
	return g
}

func (s *session) takesSnapshots() bool {
	return s.opts.SnapshotAge > 0 && s.until == nil && !s.server.logsCascades()
}

// pass lets the next snapshot take over if the stream has come to where it was taken.
// Only the offset tells: a commit is visible before it is in the server's GTID set.
func (p *past) pass(at point) {
	if p.next == nil || !at.beyond(p.next.at) {
		return
	}
	p.current.close()
	p.current, p.next = p.next, nil
	for _, j := range p.journals {
		// One more generation is kept, for commits that were logged and not yet visible.
		p.bytes -= j.trim(p.current.generation - 1)
	}
	clear(p.weights)
}

// renewSnapshot takes a snapshot if one is due. It is called between transactions.
func (s *session) renewSnapshot() error {
	p := &s.past
	s.currentGraph()
	if len(p.journals) == 0 {
		p.current.close()
		p.next.close()
		return nil
	}
	p.pass(s.at.point)
	due := p.wanted || !p.current.alive()
	if !due {
		age := time.Since(p.current.taken)
		due = age > s.opts.SnapshotAge/2 || age > renewAfter && (p.bytes > 0 || !p.current.at.beyond(s.at.point))
	}
	if !due || p.next.alive() || !s.at.Time.IsZero() || time.Now().Before(p.retryAt) {
		return nil
	}
	if err := s.awaitReadable(); err != nil {
		return err
	}
	next, err := s.takeSnapshot()
	if err != nil {
		p.retryAt = time.Now().Add(silence)
		if s.ctx.Err() == nil {
			s.opts.Logger.Warn("cannot take a snapshot, so cascades will be gaps", "error", err)
		}
		return nil
	}
	p.generation++
	next.generation, p.next, p.wanted = p.generation, next, false
	p.pass(s.at.point)
	return nil
}

func (s *session) takeSnapshot() (*snapshot, error) {
	sn := &snapshot{taken: time.Now()}
	sn.ctx, sn.release = context.WithTimeout(s.ctx, s.opts.SnapshotAge)
	// A server that does not answer must not hold the stream for all of that age.
	defer time.AfterFunc(dialTimeout, sn.release).Stop()
	var before point
	var err error
	if !s.past.current.alive() {
		before, err = present(sn.ctx, s.db, s.server)
	}
	if err == nil {
		sn.sees = before.GTIDs
		sn.tx, err = s.snapshots.BeginTx(sn.ctx, nil)
	}
	for _, statement := range []string{
		// The server ends the transaction itself if the worker is frozen or cut off.
		fmt.Sprintf("SET SESSION wait_timeout = %.0f, lock_wait_timeout = 5", s.opts.SnapshotAge.Seconds()+1),
		"SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
		"START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
		"SAVEPOINT idle",
	} {
		if err == nil {
			_, err = sn.tx.ExecContext(sn.ctx, statement)
		}
	}
	if err == nil {
		sn.at, err = present(sn.ctx, sn.tx, s.server)
	}
	if err != nil {
		sn.release()
		return nil, err
	}
	return sn, nil
}

var (
	errNoSnapshot = errors.New("no snapshot is older than it, as after an outage")
	errRedefined  = errors.New("the table has been redefined since the snapshot")
)

// read runs a query in the current snapshot, and lets go of the table's metadata lock.
func (s *session) read(t sources.Table, q sources.Query) ([][]sources.Value, error) {
	sn := s.past.current
	ctx, cancel := context.WithTimeout(sn.ctx, queryTimeout)
	defer cancel()
	rows, err := s.selectRows(ctx, sn.tx, q)
	if _, unlocked := sn.tx.ExecContext(ctx, "ROLLBACK TO SAVEPOINT idle"); unlocked != nil {
		sn.release()
	}
	if isServerError(err, errTableChanged, errNoSuchTable, errNoSuchColumn) {
		s.past.forget(t)
		return nil, errRedefined
	} else if err != nil {
		s.past.forget(t)
		s.opts.Logger.Warn("cannot read the snapshot", "table", t.String(), "error", err)
		return nil, errors.New("the snapshot cannot be read")
	}
	return rows, nil
}
