package postgres

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/row"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

const (
	// Changes wait for others for at most gather. A position alone waits for linger.
	gather, linger = 10 * time.Millisecond, 100 * time.Millisecond
	// pageSize is that of the log. The server may flush it up to the end of a page, in the middle of a record.
	pageSize = 8192
)

// An output is what has been read and not emitted.
type output struct {
	rows row.Buffer
	gaps []sources.Gap
	// recheck is that of the next sources.Batch.
	recheck bool
	// tallies count the inserts and deletes among the rows.
	tallies []catalog.Tally
	// hidden are the transactions among those that have not been seen to be readable, and committed is when the first was.
	hidden    []uint32
	committed time.Time
	snapshot  server.Snapshot
	// begun is when the first of them was read.
	begun time.Time

	// asOf is the time up to which the log has been read. Goal is the oldest pulse whose end of the log has not been reached, or nil.
	asOf             time.Time
	goal, reached    *server.Pulse
	flushed, emitted time.Time
}

func (o *output) isEmpty() bool { return len(o.rows.Changes) == 0 && len(o.gaps) == 0 }

func (o *output) note(t *pglogrepl.BeginMessage) {
	if o.isEmpty() {
		o.begun = time.Now()
	}
	if t != nil && (len(o.hidden) == 0 || o.hidden[len(o.hidden)-1] != t.Xid) {
		o.hidden = append(o.hidden, t.Xid)
		o.committed = cmp.Or(o.committed, t.CommitTime)
	}
}

func (o *output) tally(relation uint32, t *pglogrepl.BeginMessage, image row.Image) {
	if t == nil || !image.Insert && image.New != nil {
		return
	}
	if n := len(o.tallies); n == 0 || o.tallies[n-1].Relation != relation || o.tallies[n-1].XID != t.Xid {
		o.tallies = append(o.tallies, catalog.Tally{Relation: relation, XID: t.Xid})
	}
	if last := &o.tallies[len(o.tallies)-1]; image.Insert {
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

func (s *session) isDue() bool {
	switch atHand := s.link.AtHand(); {
	case s.out.rows.Full():
		return true
	case atHand && s.open != nil:
		return false
	case s.out.isEmpty():
		return time.Since(s.out.flushed) > linger
	default:
		return !atHand && s.open == nil && !s.behind || time.Since(s.out.begun) > gather
	}
}

// flush emits what there is, and something every second in any case.
func (s *session) flush(last bool) error {
	o, st := &s.out, s.stream
	o.flushed = time.Now()
	if err := s.awaitReadable(); err != nil {
		return err
	}
	s.watcher.Carried(o.tallies)
	o.tallies = o.tallies[:0]
	b := sources.Batch{Changes: o.rows.Changes, Committed: o.committed, Partial: s.open != nil && !o.isEmpty(), Schema: s.layouts.Schema()}
	known := st.known
	if s.open == nil && s.expected == (commit{}) {
		b.CaughtUp = s.catchUp()
		if b.CaughtUp || last {
			s.missTime()
		}
		var err error
		known, b.Seen, err = s.takeNews()
		if err != nil {
			return err
		}
		if known != st.known && st.hasNewFaults(known) {
			o.recheck = true
		}
	}
	b.Recheck = o.recheck
	b.Gaps, b.AsOf = o.gaps, o.asOf
	if o.isEmpty() && s.at == st.sent && known == st.known && !b.CaughtUp && time.Since(o.emitted) < time.Second {
		return nil
	}
	// A position must not be stored before the catalogue that it goes with, nor before a time that was asked for is settled.
	placed := s.at.Time.IsZero() && known != nil && (s.open == nil || s.at != st.sent)
	if placed {
		b.Position = s.at.encode()
	}
	if err := st.emit(b); err != nil {
		return err
	}
	if placed {
		st.sent = s.at
		st.known = known
		st.stuck = ""
		s.keeper.emitted.Store(uint64(s.at.LSN))
	}
	s.watcher.Emitted()
	o.rows.Reset()
	o.recheck = false
	o.gaps = nil
	o.committed = time.Time{}
	o.emitted = time.Now()
	s.layouts.Refresh()
	return nil
}

// catchUp reports whether the stream has just reached what was lately the end of the log.
func (s *session) catchUp() (caughtUp bool) {
	o := &s.out
	for _, p := range []*server.Pulse{o.goal, s.keeper.pulse.Load()} {
		switch {
		case p == nil, p == o.reached:
		case s.at.LSN < p.Flushed && (!s.resting || p.Flushed%pageSize != 0):
			o.goal = p
			return caughtUp
		default:
			o.goal = nil
			o.reached = p
			caughtUp = time.Since(p.At) < 2*time.Second
			if p.At.After(o.asOf) {
				o.asOf = p.At
			}
		}
	}
	return caughtUp
}

// takeNews adds the gaps that the catalogues have shown. It returns the catalogue that the position names from now on, and its tables that have changed.
func (s *session) takeNews() (known *catalog.Catalog, seen []sources.TableInfo, _ error) {
	news := s.watcher.Take(s.at.LSN)
	before := s.stream.known
	if news.Catalog == nil {
		return before, nil, nil
	}
	s.out.gaps = append(s.out.gaps, news.Gaps...)
	s.at.Horizon = news.Horizon
	if news.Catalog == before {
		return before, nil, nil
	}
	for _, t := range news.Catalog.Tables {
		if before != nil && (!reflect.DeepEqual(t, before.Table(t.Name)) || !reflect.DeepEqual(before.Labels, news.Catalog.Labels)) {
			seen = append(seen, news.Catalog.Describe(t))
		}
	}
	if stored := news.Catalog.Encode(); s.stream.store != nil && (before == nil || !bytes.Equal(stored, before.Encode())) {
		s.at.Schema = sources.NextSchemaID(s.at.Schema)
		if err := s.stream.store.Put(s.ctx, s.at.Schema, stored); err != nil {
			return nil, nil, fmt.Errorf("save the definitions of tables: %w", err)
		}
	}
	return news.Catalog, seen, nil
}

var errNotReadable = errors.New("a logged commit is not readable yet; is it waiting for a synchronous standby?")

// awaitOpen waits until readers see the transaction that is being read.
func (s *session) awaitOpen() error {
	if s.open != nil {
		s.out.hidden = append(s.out.hidden, s.open.Xid)
	}
	return s.awaitReadable()
}

// awaitReadable waits until readers see what has been read. The server sends a commit before
// it makes it visible, and a key deleted in between would be refilled with the old row.
func (s *session) awaitReadable() (err error) {
	o := &s.out
	started := time.Now()
	for tries := 0; ; tries++ {
		o.hidden = o.snapshot.Hides(o.hidden)
		if len(o.hidden) == 0 {
			return nil
		}
		if waited := time.Since(started); waited > server.AskTimeout {
			return errNotReadable
		} else if tries > 1 {
			_ = wait.For(s.ctx, min(waited/4, 50*time.Millisecond)) // the question sees that ctx has ended
		}
		o.snapshot, err = server.ReadSnapshot(s.ctx, s.keeper.db)
		if err != nil {
			return err
		}
	}
}
