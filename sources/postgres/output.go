package postgres

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/link"
	"github.com/invalidator/invalidator/sources/postgres/internal/row"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// An output is what a session has read and not emitted.
type output struct {
	rows row.Buffer
	gaps []sources.Gap
	// recheck is that of the next sources.Batch.
	recheck bool
	// tallies count the inserts and deletes among the rows.
	tallies []catalog.Tally
	// begun is when the first of the rows and gaps was read, and committed when its transaction committed.
	begun, committed time.Time
	// hidden are the transactions that are not known to be readable. Snapshot is the last that was asked for to tell.
	hidden   []uint32
	snapshot server.Snapshot

	// asOf is the time up to which the log has been read.
	asOf time.Time
	// goal is the oldest pulse whose end of the log has not been reached, or nil. Reached is the last whose end has.
	goal, reached *server.Pulse
	// flushed is when the session last thought of emitting, and emitted when it last did.
	flushed, emitted time.Time
}

func (o *output) isEmpty() bool { return len(o.rows.Changes) == 0 && len(o.gaps) == 0 }

// expect is called before a row or a gap of a transaction is added. The transaction may be nil.
func (o *output) expect(tx *pglogrepl.BeginMessage) {
	if o.isEmpty() {
		o.begun = time.Now()
	}
	if tx == nil {
		return
	}
	if n := len(o.hidden); n == 0 || o.hidden[n-1] != tx.Xid {
		o.hidden = append(o.hidden, tx.Xid)
		o.committed = cmp.Or(o.committed, tx.CommitTime)
	}
}

// tally counts an insert or a delete.
func (o *output) tally(tx *pglogrepl.BeginMessage, logged *link.Change) {
	isUpdate := !logged.Insert && logged.New != nil
	if tx == nil || isUpdate {
		return
	}
	n := len(o.tallies)
	if n == 0 || o.tallies[n-1].Relation != logged.Relation || o.tallies[n-1].XID != tx.Xid {
		o.tallies = append(o.tallies, catalog.Tally{Relation: logged.Relation, XID: tx.Xid})
	}
	last := &o.tallies[len(o.tallies)-1]
	if logged.Insert {
		last.Inserted++
	} else {
		last.Deleted++
	}
}

func (o *output) add(gap sources.Gap) {
	if !slices.Contains(o.gaps, gap) {
		o.gaps = append(o.gaps, gap)
	}
}

// empty is called once all has been emitted.
func (o *output) empty() {
	o.rows.Reset()
	o.gaps = nil
	o.recheck = false
	o.committed = time.Time{}
	o.emitted = time.Now()
}

// catchUp reports whether a stream at some place has just reached what was lately the end of the log.
// Latest is the newest pulse, and resting says that the server has no more to send.
func (o *output) catchUp(at pglogrepl.LSN, latest *server.Pulse, resting bool) (caughtUp bool) {
	const pageSize = 8192 // the server may flush the log up to the end of a page, in the middle of a record
	for _, p := range []*server.Pulse{o.goal, latest} {
		if p == nil || p == o.reached {
			continue
		}
		endsInRecord := resting && p.Flushed%pageSize == 0
		if at < p.Flushed && !endsInRecord {
			o.goal = p
			return caughtUp
		}
		o.goal = nil
		o.reached = p
		caughtUp = time.Since(p.At) < 2*time.Second
		if p.At.After(o.asOf) {
			o.asOf = p.At
		}
	}
	return caughtUp
}

var errNotReadable = errors.New("a logged commit is not readable yet; is it waiting for a synchronous standby?")

// awaitReadable waits until readers see what has been read. The server sends a commit before
// it makes it visible, and a key deleted in between would be refilled with the old row.
func (o *output) awaitReadable(ctx context.Context, db *pgxpool.Pool) (err error) {
	started := time.Now()
	for tries := 0; ; tries++ {
		o.hidden = o.snapshot.Hides(o.hidden)
		if len(o.hidden) == 0 {
			return nil
		}
		waited := time.Since(started)
		if waited > server.AskTimeout {
			return errNotReadable
		}
		if tries > 1 {
			_ = wait.For(ctx, min(waited/4, 50*time.Millisecond)) // the question sees that ctx has ended
		}
		o.snapshot, err = server.ReadSnapshot(ctx, db)
		if err != nil {
			return err
		}
	}
}
