package binlog

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/sources"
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
	steps []step
	// forgotten says that it was too large to hold.
	forgotten bool
	// bytes is roughly how much memory the changes hold.
	bytes int
}

func (c *chunk) addGap(g sources.Gap) {
	if g.Known != nil || !slices.Contains(c.gaps, g) {
		c.gaps, c.bytes = append(c.gaps, g), c.bytes+changeBytes+size(g.Known)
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
	due, moved, altered, caughtUp bool
	seen                          []sources.TableInfo

	// unconfirmed holds the transactions not yet known to be readable, and
	// readable what the server had executed when it was last asked.
	unconfirmed, readable *gtidSet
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

func (s *session) gap(kind sources.GapKind, t sources.Table, reason string) {
	s.raise(sources.Gap{Kind: kind, Table: t, Reason: reason})
}

// raise records a gap for each watched table that it concerns.
func (s *session) raise(g sources.Gap) {
	if s.tx.early {
		return
	}
	for _, g.Table = range s.currentGraph().names(g.Table) {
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
	if err := s.keepPast(); err != nil {
		return err
	}
	o := &s.out
	work := len(o.changes) > 0 || len(o.gaps) > 0
	if !work && !o.moved && !o.due {
		return nil
	}
	if work {
		if err := s.awaitReadable(); err != nil {
			return err
		}
	}
	batch := sources.Batch{
		Changes: o.changes, Gaps: o.gaps, Partial: s.tx.open, Altered: o.altered, Seen: o.seen,
		Committed: o.committed, AsOf: o.asOf, CaughtUp: o.caughtUp,
	}
	if s.joins {
		batch.Schema = schema{s.currentGraph(), s}
	}
	if o.moved {
		var err error
		batch.Position, err = s.at.encode()
		if err != nil {
			return err
		}
	}
	if err := s.emit(batch); err != nil {
		return err
	}
	s.sent = s.at.clone()
	if s.tx.xa == nil && s.tx.progress.events > 0 && !s.resent() {
		s.sentOf = s.tx.progress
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

// keepPast sees to what later events will need: definitions, and a snapshot.
func (s *session) keepPast() error {
	if !s.tx.open {
		s.confirm()
		if err := s.renewSnapshot(); err != nil {
			return err
		}
	}
	return s.shelve()
}

// resent reports whether an earlier session emitted the current rows event.
func (s *session) resent() bool {
	return s.tx.progress.start == s.sentOf.start && s.tx.progress.events <= s.sentOf.events
}

// awaitReadable waits until readers see the batch's transactions. The server
// sends a commit before it makes it visible, and a key deleted in between would
// be refilled with the old row.
func (s *session) awaitReadable() error {
	o := &s.out
	for started := time.Now(); !o.readable.Contain(&o.unconfirmed.MysqlGTIDSet); {
		// The text of a GTID set holds nothing that needs quoting, and a bound
		// parameter would cost a second round trip.
		row, err := textRow(s.ctx, s.db,
			"SELECT WAIT_FOR_EXECUTED_GTID_SET('"+strings.ReplaceAll(o.unconfirmed.String(), "'", "")+"', 1), @@global.gtid_executed")
		if err != nil {
			return err
		}
		o.readable, err = parseGTIDs(row[1])
		if err != nil {
			return err
		}
		if row[0] == "0" {
			break
		}
		if err := s.waitLonger(time.Since(started)); err != nil {
			return err
		}
	}
	clear(o.unconfirmed.MysqlGTIDSet)
	return nil
}

var errNotReadable = errors.New("a logged commit is not readable yet; is semi-synchronous replication waiting?")

// waitLonger has the position remember what is awaited, since a failover may now
// lose it. In the end it gives up: the next session sees whether it is still logged.
func (s *session) waitLonger(waited time.Duration) error {
	switch {
	case waited > 2*silence:
		return errNotReadable
	case waited > silence:
		s.opts.Logger.Warn(errNotReadable.Error())
	}
	if s.sent.GTIDs == nil || s.sent.Ahead.holds(s.out.unconfirmed) {
		return nil
	}
	s.sent.remember(s.out.unconfirmed)
	return s.emitInPlace(nil)
}
