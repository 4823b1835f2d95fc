package binlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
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
	*Source
	server string
	hidden []tableName
	// ends offers the session where the log ended, and last is the latest such point.
	ends chan point
	last point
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
		case errors.Is(err, errMoved), errors.Is(err, errRefiltered):
			return err
		case time.Since(confirmed) > unconfirmedFor:
			return fmt.Errorf("the server cannot be confirmed: %w", err)
		}
	}
}

func (w *watch) check(ctx context.Context) error {
	unchanged := w.checkPinned(ctx) // first, so that last is as late as can be
	server, err := w.pin.ask(ctx)
	if err == nil && server != w.server || !w.pin.isAt(w.server) {
		return errMoved
	}
	return cmp.Or(unchanged, err)
}

func (w *watch) checkPinned(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	v, err := w.settings(ctx)
	if err != nil {
		return err
	}
	end, err := present(ctx, w.db, v)
	if err != nil {
		return err
	}
	w.last = end
	select {
	case w.ends <- end:
	default: // the session has yet to reach an earlier one
	}
	hidden, err := w.findHidden(ctx, v)
	if err == nil && !slices.Equal(hidden.tables(), w.hidden) {
		return errRefiltered
	}
	return err
}
