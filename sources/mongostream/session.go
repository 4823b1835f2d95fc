package mongostream

import (
	"context"
	"errors"
	"maps"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/tail"
)

// A progress is how far one cursor has been read, and what it has given since the last batch. The parts of a session share one.
type progress struct {
	*stream
	at     position
	schema *schema
	batch  sources.Batch
}

func (p *progress) gap(kind sources.GapKind, t sources.Table, reason string) {
	if p.opts.Watches.Cover(t) {
		p.batch.Gaps = append(p.batch.Gaps, sources.Gap{Kind: kind, Table: t, Reason: reason})
	}
}

// A session turns the pages of one cursor into batches.
type session struct {
	*progress
	events    *events
	identity  *identity
	elections *elections
	// opened is the cluster's time just before the cursor was.
	opened bson.Timestamp
	// joins says that batches need their Schema.
	joins bool
}

func newSession(st *stream, opened bson.Timestamp) *session {
	p := &progress{stream: st, at: st.sent, schema: &schema{}}
	s := &session{progress: p, opened: opened, joins: st.opts.Watches.HaveJoins()}
	s.identity = &identity{progress: p, catalog: catalog{st.deployment}}
	s.events = &events{progress: p, identity: s.identity, collections: map[sources.Table]*collection{}}
	s.elections = &elections{progress: p}
	return s
}

// read emits the events of a page.
func (s *session) read(ctx context.Context, p page) (err error) {
	ended := false
	for _, event := range p.events {
		ended, err = s.isPastRange(event)
		if err != nil {
			return err
		}
		if ended {
			break
		}
		if err := s.events.add(ctx, event); err != nil {
			return err
		}
	}
	if err := s.advance(p); err != nil {
		return err
	}
	if len(p.events) == 0 {
		if err := s.noteIdle(ctx, p); err != nil {
			return err
		}
	}
	if s.passed(s.identity.listed, p) {
		s.identity.raiseForReplaced()
	}
	ended = ended || s.hasReadRange(p)
	if err := s.flush(); err != nil {
		return err
	}
	if ended {
		return tail.ErrEnd
	}
	return nil
}

func (s *session) isPastRange(event bson.Raw) (bool, error) {
	if s.until.isZero() {
		return false, nil
	}
	var at position
	token, _ := event.Lookup("_id", "_data").StringValueOK()
	err := at.setToken(token)
	return at.time().After(s.until.end()), err
}

// hasReadRange reports whether a bounded range ends with a page.
func (s *session) hasReadRange(p page) bool {
	if s.until.isZero() {
		return false
	}
	endWasWritten := !s.opened.Before(s.until.time())
	return s.passed(s.until.end(), p) || (endWasWritten && s.batch.CaughtUp)
}

// noteIdle finds out whether an empty page is the end of the log. The server may be working through writes to other collections.
func (s *session) noteIdle(ctx context.Context, p page) error {
	now, err := s.now(ctx)
	if err != nil {
		return err
	}
	s.batch.AsOf = time.Unix(int64(s.at.Seconds), 0)
	s.batch.CaughtUp = !s.at.time().Before(now)
	if s.batch.CaughtUp {
		s.batch.AsOf = p.asked
		s.patience = callTimeout
	}
	return nil
}

// advance moves the position to the end of a page.
func (s *session) advance(p page) error {
	if p.token == "" {
		return nil
	}
	s.at.Scope = s.scope.fingerprint
	s.at.Partial = s.mayBeCut(p)
	if p.token == s.at.Token {
		return nil
	}
	first := s.at.isZero()
	if s.at.setToken(p.token) != nil {
		return errToken
	}
	if first && len(p.events) == 0 {
		// This token has the time of the next write, which has not been read.
		s.at.Seconds = s.opened.T
		s.at.Increment = s.opened.I
	}
	if len(p.events) > 0 && s.batch.AsOf.IsZero() { // before 6.0, events have no wallTime
		s.batch.AsOf = time.Unix(int64(s.at.Seconds), 0)
		s.batch.Committed = s.batch.AsOf
	}
	return nil
}

// mayBeCut reports whether a page may end before the server's events did. A replica set cuts one only when it is full.
func (s *session) mayBeCut(p page) bool {
	const large = 1 << 20
	if len(p.events) == 0 {
		return false
	}
	bytes := 0
	for _, event := range p.events {
		bytes += len(event)
	}
	return s.identity.sharded || s.oversize || len(p.events) >= tail.MaxChanges || bytes > large
}

// passed reports whether every event up to t has been read with a page. The events of a
// transaction share one time, so only an empty page shows that t itself is done.
func (s *session) passed(t bson.Timestamp, p page) bool {
	if s.at.time().Equal(t) {
		return len(p.events) == 0
	}
	return s.at.time().After(t)
}

// flush emits the batch, and notes its position as the one to resume from.
func (s *session) flush() (err error) {
	if s.at.isZero() {
		return errors.New("the server gave no resume token")
	}
	s.batch.Changes = s.events.Changes
	s.batch.Position, err = s.at.encode()
	if err != nil {
		return err
	}
	if s.joins {
		s.batch.Schema = s.schema
	}
	if err := s.emit(s.batch); err != nil {
		return err
	}
	s.sent = s.at
	s.sent.Collections = maps.Clone(s.at.Collections)
	s.lost = ""
	s.batch = sources.Batch{}
	s.events.Reset()
	return nil
}
