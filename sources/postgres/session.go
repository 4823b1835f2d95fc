package postgres

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/tail"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/link"
	"github.com/invalidator/invalidator/sources/postgres/internal/row"
)

// A session takes the messages of one connection. What it has read waits in out until flush.
type session struct {
	ctx     context.Context
	stream  *stream
	link    *link.Link
	keeper  *keeper
	watcher *catalog.Watcher
	layouts *row.Layouts

	// at is the place after the last whole transaction. Its Time is set until the log is known to reach back to that.
	at position
	// expected, if set, is a transaction that has been read before, and must come first.
	expected commit
	// open is the transaction that is being read, or nil. Its rows are passed over if skips is set.
	open  *pglogrepl.BeginMessage
	skips bool
	// since, if set, is a time before which transactions are passed over.
	since time.Time
	// keepalive is the last place that the server has named, and resting says that it has named it twice.
	keepalive link.Keepalive
	resting   bool
	// behind says that the last commit was an old one.
	behind bool
	// unpaused counts the messages since the last pause.
	unpaused int

	out output
}

// Changes wait for others for at most gather. A position alone waits for linger.
const (
	gather = 10 * time.Millisecond
	linger = 100 * time.Millisecond
)

// A session that is behind leaves an empty socket alone for backlogPause, once in backlogMessages at most.
// The server writes each message by itself. While nobody reads, its kernel joins them into large packets, at far less cost.
const (
	backlogPause    = 25 * time.Millisecond
	backlogMessages = 200
)

func newSession(ctx context.Context, st *stream, b beginning, l *link.Link, k *keeper, w *catalog.Watcher, layouts *row.Layouts) *session {
	s := &session{ctx: ctx, stream: st, link: l, keeper: k, watcher: w, layouts: layouts, at: b.at, expected: b.expected, since: b.at.Time}
	s.out.goal = k.pulse.Load()
	if b.lost != "" {
		s.lose(b.lost)
	}
	return s
}

// run reads messages and emits batches, until the range ends or the session fails.
func (s *session) run() error {
	for {
		ended := s.open == nil && s.hasEnded()
		if ended || s.isDue() {
			if err := s.flush(ended); err != nil {
				return err
			}
		}
		switch {
		case ended:
			return tail.ErrEnd
		case s.open == nil && s.out.isEmpty() && s.keeper.isOverdue() && s.stream.sent.LSN == s.at.LSN:
			return tail.ErrAgain
		case s.behind && s.unpaused >= backlogMessages && !s.link.AtHand():
			time.Sleep(backlogPause)
			s.unpaused = 0
		}
		within := time.Second
		if !s.out.isEmpty() || s.stream.sent.LSN != s.at.LSN {
			within = gather
		}
		s.unpaused++
		m, err := s.link.Next(within)
		if err == nil {
			err = s.handle(m)
		}
		if err != nil {
			return err
		}
	}
}

func (s *session) hasEnded() bool {
	until := s.stream.until
	passedTime := !until.Time.IsZero() && s.out.asOf.After(until.Time)
	return !until.isZero() && (s.at.LSN >= until.LSN || passedTime)
}

// handle takes one message of the stream.
func (s *session) handle(message any) error {
	switch m := message.(type) {
	case *link.Change:
		return s.change(m)
	case *pglogrepl.BeginMessage:
		s.begin(m)
	case *pglogrepl.CommitMessage:
		s.open = nil
		s.behind = time.Since(m.CommitTime) > time.Second
		s.at.LSN = max(s.at.LSN, m.TransactionEndLSN)
		s.at.Last = commit{m.CommitLSN, m.CommitTime.UnixMicro()}
		s.out.asOf = m.CommitTime
	case *pglogrepl.RelationMessage:
		s.layouts.Define(m)
		// A table with no replica identity takes inserts, and refuses updates. No rule need name it.
		s.out.recheck = s.out.recheck || !slices.ContainsFunc(m.Columns, row.IsInIdentity)
	case *pglogrepl.TruncateMessage:
		return s.truncate(m.RelationIDs)
	case link.Unreadable:
		if m.Definition {
			s.layouts.Undefine(m.Relation)
			return nil
		}
		return s.gapIn(sources.GapIncomplete, m.Reason, m.Relation)
	case link.Unpublished:
		s.lose("the publication did not exist when some changes were made")
	case link.Keepalive:
		s.rest(m)
	}
	return nil
}

// begin opens a transaction. Its changes are skipped if they were emitted already, or lie outside the range.
func (s *session) begin(m *pglogrepl.BeginMessage) {
	repeated := s.expected == commit{m.FinalLSN, m.CommitTime.UnixMicro()}
	if !repeated {
		s.missExpected()
	}
	s.expected = commit{}
	if m.CommitTime.Before(s.at.Time) {
		s.at.Time = time.Time{}
	}
	s.missTime()
	until := s.stream.until
	tooLate := !until.Time.IsZero() && m.CommitTime.After(until.Time)
	beyond := !until.isZero() && (m.FinalLSN >= until.LSN || tooLate)
	s.open = m
	s.skips = repeated || beyond || m.CommitTime.Before(s.since)
	s.resting = false
}

// rest takes the place up to which the server has sent all that is published.
func (s *session) rest(k link.Keepalive) {
	if s.open != nil {
		return
	}
	if pglogrepl.LSN(k) > s.expected.LSN {
		s.missExpected()
	}
	if s.expected == (commit{}) {
		s.at.LSN = max(s.at.LSN, pglogrepl.LSN(k))
	}
	s.resting = k == s.keepalive
	s.keepalive = k
	s.behind = false
}

// missExpected raises a gap if a transaction is expected, since the log has gone past its place.
func (s *session) missExpected() {
	if s.expected != (commit{}) {
		s.expected = commit{}
		s.at.Last = commit{}
		s.lose("the last transaction that was read is no longer in the log: the server has been put back to an earlier state")
	}
}

// missTime raises a gap if the stream was to start at a time, and has met no transaction from before that.
func (s *session) missTime() {
	if !s.at.Time.IsZero() && !s.stream.remainder {
		s.lose("a slot cannot go back, and is not known to reach to " + s.at.Time.UTC().Format(time.RFC3339))
	}
	s.at.Time = time.Time{}
}

func (s *session) lose(reason string) {
	s.out.add(sources.Gap{Kind: sources.GapHistory, Reason: reason})
}

// layoutsOf returns none in a transaction that is passed over.
func (s *session) layoutsOf(relation uint32) ([]*row.Layout, error) {
	if s.skips {
		return nil, nil
	}
	if s.layouts.IsStrange(relation) { // this very transaction may have made it
		if err := s.awaitOpen(); err != nil {
			return nil, err
		}
	}
	return s.layouts.Of(s.ctx, relation)
}

func (s *session) change(logged *link.Change) error {
	layouts, err := s.layoutsOf(logged.Relation)
	if len(layouts) == 0 {
		return err
	}
	s.out.expect(s.open)
	s.out.tally(s.open, logged)
	for _, l := range layouts {
		s.out.rows.Add(l, logged)
	}
	return nil
}

func (s *session) truncate(relations []uint32) error {
	if s.skips {
		return nil
	}
	if err := s.awaitOpen(); err != nil { // so that their new files show
		return err
	}
	if err := s.watcher.Truncated(s.ctx, relations); err != nil {
		return err
	}
	return s.gapIn(sources.GapTruncate, "the table was truncated", relations...)
}

func (s *session) gapIn(kind sources.GapKind, reason string, relations ...uint32) error {
	for _, relation := range relations {
		layouts, err := s.layoutsOf(relation)
		if err != nil {
			return err
		}
		for _, l := range layouts {
			s.out.expect(s.open)
			s.out.add(sources.Gap{Kind: kind, Table: l.Table, Reason: reason})
		}
	}
	return nil
}

func (s *session) isDue() bool {
	moreAtHand := s.link.AtHand()
	switch {
	case s.out.rows.Full():
		return true
	case moreAtHand && s.open != nil:
		return false
	case s.out.isEmpty():
		return time.Since(s.out.flushed) > linger
	case !moreAtHand && s.open == nil && !s.behind:
		return true
	default:
		return time.Since(s.out.begun) > gather
	}
}

// flush emits what there is, and something every second in any case. Last says that the range has ended.
func (s *session) flush(last bool) error {
	s.out.flushed = time.Now()
	if err := s.out.awaitReadable(s.ctx, s.stream.db); err != nil {
		return err
	}
	s.watcher.Carried(s.out.tallies)
	s.out.tallies = s.out.tallies[:0]

	b := sources.Batch{
		Changes:   s.out.rows.Changes,
		Committed: s.out.committed,
		Partial:   s.open != nil && !s.out.isEmpty(),
		Schema:    s.layouts.Schema(),
	}
	known := s.stream.known
	if s.open == nil && s.expected == (commit{}) {
		b.CaughtUp = s.out.catchUp(s.at.LSN, s.keeper.pulse.Load(), s.resting)
		if b.CaughtUp || last {
			s.missTime()
		}
		var err error
		known, b.Seen, err = s.takeNews()
		if err != nil {
			return err
		}
		if known != s.stream.known && s.stream.hasNewFaults(known) {
			s.out.recheck = true
		}
	}
	b.Recheck = s.out.recheck
	b.Gaps = s.out.gaps
	b.AsOf = s.out.asOf

	hasNews := !s.out.isEmpty() || s.at != s.stream.sent || known != s.stream.known || b.CaughtUp
	if !hasNews && time.Since(s.out.emitted) < time.Second {
		return nil
	}
	return s.emit(b, known)
}

// emit hands on a batch, with the position if that may be stored. Known is the catalogue that goes with it, or nil.
func (s *session) emit(b sources.Batch, known *catalog.Catalog) error {
	// A position must not be stored before its catalogue, nor before a time that was asked for is settled.
	settled := known != nil && s.at.Time.IsZero()
	givesPosition := settled && (s.open == nil || s.at != s.stream.sent)
	if givesPosition {
		b.Position = s.at.encode()
	}
	if err := s.stream.emit(b); err != nil {
		return err
	}
	if givesPosition {
		s.stream.sent = s.at
		s.stream.known = known
		s.stream.stuck = ""
		s.keeper.emitted.Store(uint64(s.at.LSN))
	}
	s.watcher.Emitted()
	s.out.empty()
	s.layouts.Refresh()
	return nil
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
	stored := news.Catalog.Encode()
	isStored := before != nil && bytes.Equal(stored, before.Encode())
	if s.stream.store != nil && !isStored {
		s.at.Schema = sources.NextSchemaID(s.at.Schema)
		if err := s.stream.store.Put(s.ctx, s.at.Schema, stored); err != nil {
			return nil, nil, fmt.Errorf("save the definitions of tables: %w", err)
		}
	}
	return news.Catalog, news.Catalog.DescribeChanged(before), nil
}

// awaitOpen waits until readers see the transaction that is being read.
func (s *session) awaitOpen() error {
	if s.open != nil {
		s.out.hidden = append(s.out.hidden, s.open.Xid)
	}
	return s.out.awaitReadable(s.ctx, s.stream.db)
}
