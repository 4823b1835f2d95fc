package binlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/invalidator/invalidator/internal/memory"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/cascade"
	"github.com/invalidator/invalidator/sources/binlog/internal/dump"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/row"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/binlog/internal/snapshot"
)

// A stream is what outlives a connection during one call of Stream.
type stream struct {
	emit  func(sources.Batch) error
	until *position.Position

	// sent is the last position emitted; each session starts there, with the definitions in archive.
	sent    position.Position
	archive schema.Archive
	// sentOf says how much of the transaction after sent has been emitted.
	// Without it, a transaction that outlasts its link would never finish.
	sentOf progress
	// prepared holds the rows of XA transactions that await their commit.
	prepared       map[string]*chunk
	preparedMemory *memory.Account
	upstream       *upstream
	// ended says that the last server takes no more writes, and that sent accounts for all that it has.
	ended bool
	// unreadable counts the sessions in a row that met a log they could not read.
	unreadable int
}

// connect runs one session, on whichever server the address leads to now. It
// returns only on failure.
func (s *Source) connect(ctx context.Context, st *stream) error {
	who, release, err := s.conn.Hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)

	session, err := s.newSession(ctx, st, who)
	if err != nil {
		return err
	}
	w := &watch{conn: s.conn, watches: s.opts.Watches, who: who, upstream: st.upstream, hidden: session.at.Hidden, ends: session.ends, births: session.births}
	var watching sync.WaitGroup
	watching.Go(func() { end(w.run(ctx)) })

	link := dump.Link{Endpoint: s.conn.Endpoint, MariaDB: session.settings.MariaDB(), Who: who, Handle: session.handle, Drained: session.flush}
	err = link.Follow(ctx, session.at.Point)
	for cut := (position.Point{}); errors.Is(err, dump.ErrCut) && session.outlivesLink(cut); {
		cut = session.at.Point
		s.opts.Logger.Warn("reconnecting", "error", s.conn.Named(err))
		session.again = session.handled
		err = link.Follow(ctx, cut)
	}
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

// outlivesLink reports whether a session should go on over a new link, having moved since the last cut. A new session
// would have no snapshot for the cascades meanwhile. That the snapshot lives also shows that the server has not restarted.
func (s *session) outlivesLink(lastCut position.Point) bool {
	moved := s.at.Offset != lastCut.Offset || s.at.File != lastCut.File
	return s.ctx.Err() == nil && s.at.Offset != 0 && s.offset != 0 && moved && s.cascades.HasSnapshot()
}

func (s *Source) newSession(ctx context.Context, st *stream, who string) (*session, error) {
	settings, err := s.conn.Settings(ctx)
	if err != nil {
		return nil, err
	}
	channels, err := s.conn.Channels(ctx, settings)
	if err != nil {
		return nil, err
	}
	hidden, err := s.conn.FindHidden(ctx, settings, channels, s.opts.Watches)
	if err != nil {
		return nil, err
	}
	if refusal := s.admit(settings, hidden); refusal != nil {
		return nil, cmp.Or(st.noteHidden(hidden), refusal)
	}
	at, lost, err := resume(ctx, s.conn, settings, st.sent, st.unreadable >= maxUnreadable)
	if err != nil {
		return nil, err
	}
	if st.until == nil {
		lost = cmp.Or(lost, st.unread(at))
	}
	if settings.MariaDB() {
		if st.sent.Host != "" && st.sent.Host != who && lost == "" {
			lost = fmt.Sprintf("the position belongs to the server %q, but %q answers", st.sent.Host, who)
			at, _, err = resume(ctx, s.conn, settings, position.Position{}, false)
			if err != nil {
				return nil, err
			}
		}
		at.Host = who
	}
	if at.Server != st.sent.Server {
		at.Upstream = nil
	}
	st.upstream.begin(at)
	st.upstream.look(settings, channels, position.Point{})
	session := &session{
		ctx: ctx, stream: st, conn: s.conn, settings: settings, logger: s.opts.Logger, joins: s.opts.Watches.Joined(),
		at: at, offset: at.Offset, ends: make(chan position.Point, 1), births: make(chan map[sources.Table]string, 1),
	}
	session.visibility = newVisibility(session)
	if err := s.equip(session, lost != ""); err != nil {
		return nil, err
	}
	if lost != "" {
		session.lose(sources.Gap{Kind: sources.GapHistory, Reason: lost})
	}
	session.lose(hidden.GapsSince(st.sent.Hidden)...)
	session.at.Hidden = hidden.Tables()
	return session, session.renewSnapshot()
}

// unread says why a failover may have lost writes that never reached the worker, if it may.
func (st *stream) unread(at position.Position) string {
	if old := st.sent.Server; old == "" || old == at.Server || st.ended || st.sent.File == "" {
		return ""
	}
	return fmt.Sprintf("server %s has taken over from %s, which is not known to have been read to its end", at.Server, st.sent.Server)
}

// equip gives a session its parts. Lost says that some of the log was skipped, and DDL with it.
func (s *Source) equip(session *session, lost bool) error {
	ctx, settings := session.ctx, session.settings
	known, err := session.stream.archive.Recall(ctx, &session.at, lost)
	if err != nil {
		return err
	}
	charsets, err := row.LoadCharsets(ctx, s.conn.DB, settings.MariaDB())
	if err != nil {
		return err
	}
	session.history, err = s.openHistory(ctx, settings, known)
	if err != nil {
		return err
	}
	opts := cascade.Options{Age: s.opts.SnapshotAge, Graph: session.history.Graph, Logger: s.opts.Logger}
	logged, err := s.conn.LogsCascades(ctx, settings)
	if err != nil {
		return err
	}
	if session.stream.until == nil && !logged {
		opts.Server = snapshot.Server{Server: s.conn, Settings: settings, Reader: s.Reader, Age: s.opts.SnapshotAge}
	}
	session.cascades = cascade.New(opts)
	session.tables = &tables{
		history: session.history, cascades: session.cascades, fold: settings.Fold, byID: map[uint64]*table{},
		decoder: &row.Decoder{Charsets: charsets, MariaDB: settings.MariaDB(), Zone: s.opts.Location},
	}
	return nil
}

func (s *Source) openHistory(ctx context.Context, settings server.Settings, known schema.Known) (*schema.History, error) {
	return schema.Open(ctx, server.Catalog{Server: s.conn, Settings: settings}, schema.Scope{Watches: s.opts.Watches, Folds: settings.FoldsNames()}, known)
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
