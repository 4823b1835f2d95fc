package binlog

import (
	"maps"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/tail"
)

// An emitter passes on what has been gathered at a cursor, once readers can see it.
type emitter struct {
	*cursor
	accounts   *accounts
	visibility *visibility
	// joins says that batches need their Schema.
	joins bool
	// births is what the watch has seen of when the tables were made.
	births chan map[sources.Table]string
	// stalled and behind are what was last noted of the server's own replication.
	stalled bool
	behind  time.Duration
}

func newEmitter(c *cursor, a *accounts, v *visibility) *emitter {
	return &emitter{
		cursor:     c,
		accounts:   a,
		visibility: v,
		joins:      c.stream.opts.Watches.HaveJoins(),
		births:     make(chan map[sources.Table]string, 1),
	}
}

// flush emits the batch, if there is anything to say.
func (e *emitter) flush() error {
	if !e.streaming {
		return nil
	}
	if err := e.accounts.checkEnds(); err != nil {
		return err
	}
	if !e.tx.open {
		if err := e.betweenTransactions(); err != nil {
			return err
		}
	}
	hasWork := len(e.out.Changes) > 0 || len(e.out.gaps) > 0
	if hasWork {
		if err := e.visibility.await(); err != nil {
			return err
		}
	}
	// Nothing that a reconnect would mend may fail after this: the next session starts from these definitions.
	redefined, err := e.stream.archive.Save(e.ctx, e.history, &e.at)
	if redefined {
		e.out.moved = true
	}
	if err != nil {
		return err
	}
	if !hasWork && !e.out.moved && !e.out.due {
		return nil
	}
	if err := e.emit(); err != nil {
		return err
	}
	if e.finished() {
		return tail.ErrEnd
	}
	return nil
}

// betweenTransactions takes what has been learnt beside the log, which cannot be placed within a transaction.
func (e *emitter) betweenTransactions() error {
	if len(e.births) > 0 {
		if err := e.history.Recheck(e.ctx, <-e.births); err != nil {
			return err
		}
	}
	e.confirm()
	if !e.stream.isBounded() {
		e.noteUpstream()
	}
	return e.renewSnapshot()
}

// noteUpstream raises a gap if the server no longer replicates those that it did, and notes how far it is behind them.
func (e *emitter) noteUpstream() {
	followed, stalled, behind := e.stream.upstream.state()
	if hasLeft(e.at.Upstream, followed) {
		e.lose(sources.Gap{
			Kind:   sources.GapHistory,
			Reason: "the server has been promoted, or replicates another now, and may lack writes that readers have seen",
		})
	}
	if !maps.Equal(e.at.Upstream, followed) {
		e.at.Upstream = followed
		e.out.moved = true
	}
	if stalled != e.stalled {
		e.stalled = stalled
		e.out.recheck = true
		e.out.due = true
	}
	e.behind = behind
}

// renewSnapshot is called between transactions. A stream that has yet to come to its time takes none.
func (e *emitter) renewSnapshot() error {
	if !e.at.Time.IsZero() {
		return nil
	}
	return e.cascades.Renew(e.ctx, e.at.Point, e.visibility.await)
}

// emit hands the batch on, and notes how far the next session need not repeat it.
func (e *emitter) emit() (err error) {
	batch := sources.Batch{
		Changes:   e.out.Changes,
		Gaps:      e.out.gaps,
		Partial:   e.tx.open,
		Seen:      e.out.seen,
		Committed: e.out.committed,
		AsOf:      e.out.asOf,
		CaughtUp:  e.out.caughtUp,
		Behind:    e.behind,
		Recheck:   e.out.recheck,
	}
	if e.joins {
		batch.Schema = e.history.View(e.ctx)
	}
	if e.out.moved {
		batch.Position, err = e.at.Encode()
		if err != nil {
			return err
		}
	}
	if err := e.stream.emit(batch); err != nil {
		return err
	}
	e.stream.sent = e.at.Copy()
	if e.tx.xa == nil && e.tx.progress.events > 0 && !e.wasEmitted() {
		e.stream.sentOf = e.tx.progress
	}
	e.out.empty()
	return nil
}
