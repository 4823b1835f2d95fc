package binlog

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/invalidator/invalidator/internal/memory"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/dump"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
)

// A stream is what outlives a connection during one call of Stream.
type stream struct {
	*Source
	emit func(sources.Batch) error
	// until is zero unless the range has an end.
	until position.Position

	// sent is the last position emitted; each session starts there, with the definitions in archive.
	sent    position.Position
	archive schema.Archive
	// sentOf says how much of the transaction after sent has been emitted.
	// Without it, a transaction that outlasts its link would never finish.
	sentOf progress
	// prepared holds the rows of XA transactions that await their commit, by their XIDs.
	prepared       map[string]*chunk
	preparedMemory *memory.Account
	upstream       *upstream
	// ended says that the last server takes no more writes, and that sent accounts for all that it has.
	ended bool
	// unreadable counts the sessions in a row that met a log they could not read.
	unreadable int
}

func (st *stream) isBounded() bool { return !st.until.IsZero() }

// connect runs one session, on whichever server the address leads to now. It returns only on failure.
func (st *stream) connect(ctx context.Context) error {
	host, release, err := st.conn.Hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)

	session, err := st.startSession(ctx, host)
	if err != nil {
		return err
	}
	w := &watch{
		conn:     st.conn,
		watches:  st.opts.Watches,
		who:      host,
		upstream: st.upstream,
		hidden:   session.at.Hidden,
		ends:     session.accounts.ends,
		births:   session.emitter.births,
	}
	var watching sync.WaitGroup
	watching.Go(func() { end(w.run(ctx)) })

	err = session.run(host)
	if ctx.Err() != nil && !wait.IsFinal(err) {
		err = context.Cause(ctx)
	}
	end(nil)
	watching.Wait()

	st.sent.Remember(session.visibility.unconfirmed, w.last.GTIDs)
	switch st.sent.Server {
	case w.last.Server:
		st.ended = w.final
	case session.at.Server:
		st.ended = false
	}
	if errors.Is(err, dump.ErrUnreadable) {
		st.unreadable++
	}
	return err
}

// startSession checks the server, and returns a session that begins with the gaps since the last one.
func (st *stream) startSession(ctx context.Context, host string) (*session, error) {
	settings, err := st.conn.Settings(ctx)
	if err != nil {
		return nil, err
	}
	channels, err := st.conn.Channels(ctx, settings)
	if err != nil {
		return nil, err
	}
	hidden, err := st.conn.FindHidden(ctx, settings, channels, st.opts.Watches)
	if err != nil {
		return nil, err
	}
	if refusal := st.admit(settings, hidden); refusal != nil {
		if err := st.noteHidden(hidden); err != nil {
			return nil, err
		}
		return nil, refusal
	}
	at, lost, err := st.findStart(ctx, settings, host)
	if err != nil {
		return nil, err
	}
	st.upstream.begin(at)
	st.upstream.look(settings, channels, position.Point{})

	c, err := newCursor(ctx, st, settings, at, lost != "")
	if err != nil {
		return nil, err
	}
	session, err := newSession(c)
	if err != nil {
		return nil, err
	}
	if lost != "" {
		c.lose(sources.Gap{Kind: sources.GapHistory, Reason: lost})
	}
	c.lose(hidden.GapsSince(st.sent.Hidden)...)
	c.at.Hidden = hidden.Tables()
	return session, session.emitter.renewSnapshot()
}

// admit refuses a server that cannot be followed, and says once what would be better.
func (st *stream) admit(settings server.Settings, hidden server.Hidden) error {
	problems := settings.Problems()
	if hidden.Total {
		problems = append(problems, hidden.Problems()[0])
	}
	for _, p := range problems {
		if !p.Warning {
			return fmt.Errorf("%s; %s", p.What, p.Remedy)
		}
	}
	st.advised.Do(func() {
		for _, p := range problems {
			st.opts.Logger.Warn(p.What, "remedy", p.Remedy)
		}
	})
	return nil
}

// findStart returns where the next session begins. Lost, if set, says why changes before that may have been missed.
func (st *stream) findStart(ctx context.Context, settings server.Settings, host string) (at position.Position, lost string, err error) {
	at, lost, err = resume(ctx, st.conn, settings, st.sent, st.unreadable >= maxUnreadable)
	if err != nil {
		return at, "", err
	}
	if lost == "" && !st.isBounded() {
		lost = st.unread(at)
	}
	if settings.MariaDB() { // whose servers have no UUID, and may share an id
		otherHost := st.sent.Host != "" && st.sent.Host != host
		if otherHost && lost == "" {
			lost = fmt.Sprintf("the position belongs to the server %q, but %q answers", st.sent.Host, host)
			at, _, err = resume(ctx, st.conn, settings, position.Position{}, false)
		}
		at.Host = host
	}
	if at.Server != st.sent.Server {
		at.Upstream = nil
	}
	return at, lost, err
}

// unread says why a failover may have lost writes that never reached the worker, if it may.
func (st *stream) unread(at position.Position) string {
	former := st.sent.Server
	hasRead := former != "" && st.sent.File != ""
	if !hasRead || former == at.Server || st.ended {
		return ""
	}
	return fmt.Sprintf("server %s has taken over from %s, which is not known to have been read to its end", at.Server, former)
}

// noteHidden raises the gaps of a server that is refused. Before a first
// position, nothing has been promised.
func (st *stream) noteHidden(hidden server.Hidden) error {
	gaps := hidden.GapsSince(st.sent.Hidden)
	if st.sent.IsZero() || !hidden.Total || len(gaps) == 0 {
		return nil
	}
	st.sent.Hidden = hidden.Tables()
	return st.emitInPlace(gaps)
}

// emitInPlace emits the last position again, with what has been noted in it since.
func (st *stream) emitInPlace(gaps []sources.Gap) error {
	p, err := st.sent.Encode()
	if err != nil {
		return err
	}
	return st.emit(sources.Batch{Gaps: gaps, Position: p})
}
