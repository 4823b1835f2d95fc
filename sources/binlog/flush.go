package binlog

import (
	"slices"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/cascade"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
)

// A batch leaves at these sizes even in the middle of a transaction.
const (
	maxBatchRows  = 2048
	maxBatchBytes = 1 << 20
)

// A chunk is changes and gaps, with the memory of their rows.
type chunk struct {
	changes []sources.Change
	gaps    []sources.Gap
	values  []sources.Value
	// steps are what an XA transaction has put in the journals.
	steps []cascade.Step
	// forgotten says that it was too large to hold.
	forgotten bool
	// bytes is roughly how much memory the changes hold.
	bytes int
}

func (c *chunk) addGap(g sources.Gap) {
	if g.Known != nil || !slices.Contains(c.gaps, g) {
		c.gaps = append(c.gaps, g)
		c.bytes = c.bytes + cascade.ChangeBytes + cascade.Size(g.Known)
	}
}

// row returns room for n values. It is never nil, which would mean no row.
func (c *chunk) row(n int) []sources.Value {
	if c.values == nil || cap(c.values)-len(c.values) < n {
		c.values = make([]sources.Value, 0, max(2*cap(c.values), 2*n))
	}
	start := len(c.values)
	c.values = c.values[:start+n]
	return c.values[start : start+n : start+n]
}

// An outbox is the batch being gathered.
type outbox struct {
	chunk
	committed, asOf time.Time
	// due asks for a batch even though nothing happened.
	due, moved, caughtUp, recheck bool
	seen                          []sources.TableInfo

	// unconfirmed holds the transactions not yet known to be readable, and
	// readable what the server had executed when it was last asked.
	unconfirmed, readable *position.GTIDSet
}

func (o *outbox) full() bool { return len(o.changes) >= maxBatchRows || o.bytes >= maxBatchBytes }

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
		if len(s.births) > 0 {
			if err := s.history.Recheck(s.ctx, <-s.births); err != nil {
				return err
			}
		}
		s.confirm()
		if s.stream.until == nil {
			s.noteUpstream()
		}
		if err := s.renewSnapshot(); err != nil {
			return err
		}
	}
	o := &s.out
	work := len(o.changes) > 0 || len(o.gaps) > 0
	if work {
		if err := s.awaitReadable(); err != nil {
			return err
		}
	}
	// Nothing that a reconnect would mend may fail after this: the next session starts from these definitions.
	redefined, err := s.stream.archive.Save(s.ctx, s.history, &s.at)
	o.moved = o.moved || redefined
	if err != nil || !work && !o.moved && !o.due {
		return err
	}
	batch := sources.Batch{
		Changes: o.changes, Gaps: o.gaps, Partial: s.tx.open, Seen: o.seen,
		Committed: o.committed, AsOf: o.asOf, CaughtUp: o.caughtUp, Behind: s.behind, Recheck: o.recheck,
	}
	if s.joins {
		batch.Schema = s.history.View(s.ctx)
	}
	if o.moved {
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
	*o = outbox{
		chunk:       chunk{changes: o.changes[:0], values: o.values[:0]},
		unconfirmed: o.unconfirmed, readable: o.readable,
	}
	if s.finished() {
		return errEndOfRange
	}
	return nil
}

// renewSnapshot is called between transactions. A stream that has yet to come to its time takes none.
func (s *session) renewSnapshot() error {
	if !s.at.Time.IsZero() {
		return nil
	}
	return s.cascades.Renew(s.ctx, s.at.Point, s.awaitReadable)
}

// resent reports whether an earlier session emitted the current rows event.
func (s *session) resent() bool {
	return s.tx.progress.start == s.stream.sentOf.start && s.tx.progress.events <= s.stream.sentOf.events
}
