package binlog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

const (
	// watchInterval is how often a session checks what it relies on.
	watchInterval = 2 * time.Second
	// unconfirmedFor is how long it goes on while that cannot be done.
	unconfirmedFor = 30 * time.Second
)

var errRefiltered = errors.New("what the server leaves out of its log has changed")

// A watch runs beside a session. An old primary that lives on keeps a link open
// and quiet, and so does a filter, so neither shows in the stream itself.
type watch struct {
	conn     *server.Server
	watches  sources.Watches
	upstream *upstream
	// The session relies on two things: who the server is, and which tables its filters hide.
	who    string
	hidden []ddl.Name
	// ends offers the session where the log ended, and last is the latest such point.
	ends chan position.Point
	last position.Point
	// final says that no write of the application can come after last.
	final bool
	// births offers the session when each table was made. Listing paces the query, which grows with the tables.
	births  chan map[sources.Table]string
	listing pace
}

// run returns why the session must end.
func (w *watch) run(ctx context.Context) error {
	for confirmed := time.Now(); ; {
		if err := wait.For(ctx, watchInterval); err != nil {
			return err
		}
		switch err := w.check(ctx); {
		case err == nil:
			confirmed = time.Now()
		case errors.Is(err, server.ErrMoved), errors.Is(err, errRefiltered):
			return err
		case time.Since(confirmed) > unconfirmedFor:
			return fmt.Errorf("the server cannot be confirmed: %w", err)
		}
	}
}

func (w *watch) check(ctx context.Context) error {
	ofAddress := w.conn.Confirm(ctx, w.who)
	moved := errors.Is(ofAddress, server.ErrMoved)
	ofServer := w.checkPinned(ctx, moved)
	if ofServer != nil && !moved {
		return ofServer
	}
	return ofAddress
}

// checkPinned asks the session's own server. Moved says that the address no longer leads there.
func (w *watch) checkPinned(ctx context.Context, moved bool) error {
	patient := ctx
	ctx, cancel := context.WithTimeout(ctx, server.DialTimeout)
	defer cancel()
	settings, err := w.conn.Settings(ctx)
	if err != nil {
		return err
	}
	end, err := server.Present(ctx, w.conn.DB, settings)
	if err != nil {
		return err
	}
	w.last = end
	w.final = moved || settings.ReadOnly()
	select {
	case w.ends <- end:
	default: // the session has yet to reach an earlier one
	}
	channels, err := w.conn.Channels(ctx, settings)
	if err != nil {
		return err
	}
	w.upstream.look(settings, channels, end)
	hidden, err := w.conn.FindHidden(ctx, settings, channels, w.watches)
	if err == nil && !slices.Equal(hidden.Tables(), w.hidden) {
		return errRefiltered
	}
	if !moved && len(w.births) == 0 {
		w.listing.run(func() { w.listBirths(patient, settings) })
	}
	return err
}

func (w *watch) listBirths(ctx context.Context, settings server.Settings) {
	if births, err := (server.Catalog{Server: w.conn, Settings: settings}).Births(ctx, nil); err == nil { // else the next try shows the same
		w.births <- births
	}
}
