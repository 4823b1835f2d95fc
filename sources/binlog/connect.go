package binlog

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// connect runs one session, on whichever server the address leads to now. It
// returns only on failure.
func (st *stream) connect(ctx context.Context) error {
	who, err := st.pin.ask(ctx)
	if err != nil {
		return err
	}
	defer st.pin.hold(who)()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	s, err := st.newSession(ctx)
	if err != nil {
		return err
	}

	w := &watch{Source: st.Source, server: who, hidden: s.at.Hidden, ends: s.ends}
	var watching sync.WaitGroup
	watching.Go(func() { end(w.run(ctx)) })
	err = link{event: s.handle, drained: s.flush, server: who}.follow(ctx, st.opts, s.server, s.at.point)
	if ctx.Err() != nil && !wait.IsFinal(err) {
		err = context.Cause(ctx)
	}
	end(nil)
	watching.Wait()

	st.sent.remember(s.out.unconfirmed, w.last.GTIDs)
	if errors.Is(err, errUnreadable) {
		st.unreadable++
	}
	return err
}

func (st *stream) newSession(ctx context.Context) (*session, error) {
	v, err := st.settings(ctx)
	if err != nil {
		return nil, err
	}
	hidden, err := st.findHidden(ctx, v)
	if err != nil {
		return nil, err
	}
	if refusal := st.admit(v, hidden); refusal != nil {
		return nil, cmp.Or(st.noteHidden(hidden), refusal)
	}
	at, lost, err := st.resume(ctx, v)
	if err != nil {
		return nil, err
	}
	s := &session{stream: st, ctx: ctx, server: v, at: at, offset: at.Offset, ends: make(chan point, 1), layouts: map[uint64]*layout{}}
	s.out.unconfirmed, s.out.readable = newGTIDSet(), newGTIDSet()
	if err := s.recall(lost != ""); err != nil {
		return nil, err
	}
	if lost != "" {
		s.gap(sources.GapHistory, sources.Table{}, lost)
	}
	for _, g := range hidden.gapsSince(st.sent.Hidden) {
		s.gap(g.Kind, g.Table, g.Reason)
	}
	s.at.Hidden = hidden.tables()
	return s, s.renewSnapshot()
}

// recall gives a session what is known of the tables, unless DDL may have been lost.
func (s *session) recall(lost bool) (err error) {
	s.past = past{journals: map[sources.Table]*journal{}, weights: map[weighed]string{}}
	if s.kept.schema == nil {
		s.kept, err = s.unshelve(s.ctx, s.at.Schema)
		if err != nil {
			return err
		}
	}
	if lost || s.kept.schema == nil {
		s.kept, s.at.Schema = kept{}, nil
	}
	s.charsets, err = s.loadCharsets(s.ctx, s.server)
	if err == nil {
		s.history, err = s.openHistory(s.ctx, s.server, s.kept.schema, s.kept.listed)
	}
	return err
}

// noteHidden raises the gaps of a server that is refused. Before a first
// position, nothing has been promised.
func (st *stream) noteHidden(hidden hidings) error {
	gaps := hidden.gapsSince(st.sent.Hidden)
	if st.sent.isZero() || !hidden.total || len(gaps) == 0 {
		return nil
	}
	st.sent.Hidden = hidden.tables()
	return st.emitInPlace(gaps)
}

// emitInPlace emits the last position again, with what has been noted in it since.
func (st *stream) emitInPlace(gaps []sources.Gap) error {
	p, err := st.sent.encode()
	if err != nil {
		return err
	}
	return st.emit(sources.Batch{Gaps: gaps, Position: p})
}
