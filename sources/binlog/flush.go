package binlog

import (
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
)

// target returns where the changes of the current transaction go.
func (s *session) target() *chunk {
	if s.tx.xa != nil {
		return s.tx.xa
	}
	if s.out.committed.IsZero() {
		s.out.committed = s.tx.committed
	}
	return &s.out.chunk
}

// lose is the one way to say that rows have changed unseen. It tells cascades not to trust
// what they know of those, and raises the gaps under each watched name of their tables.
func (s *session) lose(gaps ...sources.Gap) { s.loseIn(s.history.Graph(), gaps) }

func (s *session) loseIn(g *schema.Graph, gaps []sources.Gap) {
	for _, gap := range gaps {
		s.cascades.Forget(gap.Table)
	}
	s.raise(g.Spell(gaps...))
}

// raise adds gaps, as the watches spell them, to the current transaction.
func (s *session) raise(gaps []sources.Gap) {
	if s.tx.early {
		return
	}
	for _, g := range gaps {
		s.target().addGap(g)
	}
}

// flush emits the batch, if there is anything to say.
func (s *session) flush() error {
	if !s.streaming {
		return nil
	}
	if err := s.accountForEnds(); err != nil {
		return err
	}
	if !s.tx.open {
		if err := s.betweenTransactions(); err != nil {
			return err
		}
	}
	hasWork := len(s.out.changes) > 0 || len(s.out.gaps) > 0
	if hasWork {
		if err := s.visibility.await(); err != nil {
			return err
		}
	}
	// Nothing that a reconnect would mend may fail after this: the next session starts from these definitions.
	redefined, err := s.stream.archive.Save(s.ctx, s.history, &s.at)
	if redefined {
		s.out.moved = true
	}
	if err != nil {
		return err
	}
	if !hasWork && !s.out.moved && !s.out.due {
		return nil
	}
	if err := s.emit(); err != nil {
		return err
	}
	if s.finished() {
		return errEndOfRange
	}
	return nil
}

// betweenTransactions takes what has been learnt beside the log, which cannot be placed within a transaction.
func (s *session) betweenTransactions() error {
	if len(s.births) > 0 {
		if err := s.history.Recheck(s.ctx, <-s.births); err != nil {
			return err
		}
	}
	s.confirm()
	if s.stream.until == nil {
		s.noteUpstream()
	}
	return s.renewSnapshot()
}

// emit hands the batch on, and notes how far the next session need not repeat it.
func (s *session) emit() (err error) {
	batch := sources.Batch{
		Changes:   s.out.changes,
		Gaps:      s.out.gaps,
		Partial:   s.tx.open,
		Seen:      s.out.seen,
		Committed: s.out.committed,
		AsOf:      s.out.asOf,
		CaughtUp:  s.out.caughtUp,
		Behind:    s.behind,
		Recheck:   s.out.recheck,
	}
	if s.joins {
		batch.Schema = s.history.View(s.ctx)
	}
	if s.out.moved {
		batch.Position, err = s.at.Encode()
		if err != nil {
			return err
		}
	}
	if err := s.stream.emit(batch); err != nil {
		return err
	}
	s.stream.sent = s.at.Copy()
	if s.tx.xa == nil && s.tx.progress.events > 0 && !s.resent() {
		s.stream.sentOf = s.tx.progress
	}
	s.out.reset()
	return nil
}

// renewSnapshot is called between transactions. A stream that has yet to come to its time takes none.
func (s *session) renewSnapshot() error {
	if !s.at.Time.IsZero() {
		return nil
	}
	return s.cascades.Renew(s.ctx, s.at.Point, s.visibility.await)
}

// resent reports whether an earlier session emitted the current rows event.
func (s *session) resent() bool {
	return s.tx.progress.start == s.stream.sentOf.start && s.tx.progress.events <= s.stream.sentOf.events
}
