package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/sources"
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
	at       position
	expected commit
	// open is the transaction that is being read, or nil. Its rows are passed over if skips is set.
	open  *pglogrepl.BeginMessage
	skips bool
	// since, if set, is a time before which transactions are passed over.
	since time.Time
	// resting says that the server has twice named the same place, and behind that the last commit was an old one.
	keepalive       link.Keepalive
	resting, behind bool

	out output
}

func newSession(ctx context.Context, st *stream, b beginning, l *link.Link, k *keeper, w *catalog.Watcher, layouts *row.Layouts) *session {
	s := &session{ctx: ctx, stream: st, link: l, keeper: k, watcher: w, layouts: layouts, at: b.at, expected: b.expected, since: b.at.Time}
	s.out.goal = k.pulse.Load()
	if b.lost != "" {
		s.lose(b.lost)
	}
	return s
}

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
			return errEndOfRange
		case s.open == nil && s.out.isEmpty() && s.keeper.isOverdue() && s.stream.sent.LSN == s.at.LSN:
			return errReconnect
		case s.behind && !s.link.AtHand():
			time.Sleep(time.Millisecond) // the server writes each message by itself, and is quicker if that wakes nobody
		}
		within := time.Second
		if !s.out.isEmpty() || s.stream.sent.LSN != s.at.LSN {
			within = gather
		}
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
	return !until.isZero() && (s.at.LSN >= until.LSN || !until.Time.IsZero() && s.out.asOf.After(until.Time))
}

func (s *session) handle(message any) error {
	switch m := message.(type) {
	case *pglogrepl.InsertMessage:
		return s.change(m.RelationID, row.Image{New: m.Tuple, Insert: true})
	case *pglogrepl.UpdateMessage:
		return s.change(m.RelationID, row.Image{Old: m.OldTuple, New: m.NewTuple, Whole: m.OldTupleType == pglogrepl.UpdateMessageTupleTypeOld})
	case *pglogrepl.DeleteMessage:
		return s.change(m.RelationID, row.Image{Old: m.OldTuple, Whole: m.OldTupleType == pglogrepl.DeleteMessageTupleTypeOld})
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
	beyond := !until.isZero() && (m.FinalLSN >= until.LSN || !until.Time.IsZero() && m.CommitTime.After(until.Time))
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

func (s *session) missExpected() {
	if s.expected != (commit{}) {
		s.expected, s.at.Last = commit{}, commit{}
		s.lose("the last transaction that was read is no longer in the log: the server has been put back to an earlier state")
	}
}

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

func (s *session) change(relation uint32, image row.Image) error {
	layouts, err := s.layoutsOf(relation)
	if len(layouts) == 0 {
		return err
	}
	s.out.note(s.open)
	s.out.tally(relation, s.open, image)
	for _, l := range layouts {
		s.out.rows.Add(l, image)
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
			s.out.note(s.open)
			s.out.add(sources.Gap{Kind: kind, Table: l.Table, Reason: reason})
		}
	}
	return nil
}
