package postgres

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources/internal/tail"
	"github.com/invalidator/invalidator/sources/postgres/internal/link"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// mutedFor is how long a connection lasts that may confirm nothing. The slot is moved between two of them.
const mutedFor = time.Minute

// addressEvery is how often the source's address is dialled anew.
const addressEvery = time.Minute

// A keeper talks to the server beside a session, also while that waits for room in the queue.
// A server that shuts down ends the keeper's connection first, and so the session's.
type keeper struct {
	db     *pgxpool.Pool
	link   *link.Link
	stream *stream
	// first is the pulse with which the session began, and pulse the latest.
	first server.Pulse
	pulse atomic.Pointer[server.Pulse]
	// epoch is that of the session's positions, and emitted the last of them.
	epoch   int
	emitted atomic.Uint64
}

// run confirms once a second how far the slot may be released, and ends the session if the address has come to lead to another server.
func (k *keeper) run(ctx context.Context) error {
	return wait.Until(ctx, time.Second, func() (bool, error) {
		at := pglogrepl.LSN(k.emitted.Load())
		if k.stream.ownsSlot() {
			at = k.stream.confirmable(k.epoch)
		}
		// The pulse comes after the position, so no commit that waits for this worker is ever confirmed.
		pulse, err := server.ReadPulse(ctx, k.db)
		switch {
		case err != nil:
			return false, err
		case pulse.Identity != k.first.Identity:
			return false, errOtherServer
		case pulse.WouldWait != k.first.WouldWait:
			return false, tail.ErrAgain
		case k.first.WouldWait: // a reader that has confirmed nothing does not count as a standby
			at = 0
		}
		k.pulse.Store(&pulse)
		return false, k.link.Confirm(ctx, at)
	})
}

// followAddress fails once a new connection leads to another server than the session's, which may still be running.
// It gives up no connection to find that out, and is content if the server has none to spare.
func (k *keeper) followAddress(ctx context.Context, e server.Endpoint) error {
	for {
		if err := wait.For(ctx, addressEvery); err != nil {
			return err
		}
		conn, err := e.Connect(ctx)
		if err != nil {
			continue
		}
		pulse, err := server.ReadPulse(ctx, conn)
		_ = conn.Close(ctx) // it has only read
		if err == nil && pulse.Identity != k.first.Identity {
			return errOtherServer
		}
	}
}

// keepWarm sees to it that a lookup finds a connection, also when the application has taken all others.
// Unless rules have joins, it only keeps one that has been made.
func keepWarm(ctx context.Context, lookups *pgxpool.Pool, joins bool) error {
	return wait.Every(ctx, time.Minute, func() {
		if !joins && lookups.Stat().TotalConns() == 0 {
			return
		}
		ctx, cancel := context.WithTimeout(ctx, server.AskTimeout)
		defer cancel()
		_ = lookups.Ping(ctx) // a lookup reports what fails
	})
}

// isOverdue reports whether the session should end, so that the slot can be moved.
func (k *keeper) isOverdue() bool {
	return k.first.WouldWait && k.stream.ownsSlot() && time.Since(k.first.At) > mutedFor
}
