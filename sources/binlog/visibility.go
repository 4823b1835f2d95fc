package binlog

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources/binlog/internal/dump"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
)

// The server sends a commit before it makes it visible, and a key deleted in between would be refilled
// with the old row. That takes an instant, unless semi-synchronous replication waits for a replica.

var errNotReadable = errors.New("a logged commit is not readable yet; is semi-synchronous replication waiting?")

// A visibility waits for the commits that one session has read to become visible.
type visibility struct {
	ctx      context.Context // the link's callbacks take none
	conn     *server.Server
	stream   *stream
	logger   *slog.Logger
	hasGTIDs bool

	// unconfirmed holds the transactions not yet known to be readable.
	unconfirmed *position.GTIDSet
	// executed is what the server had executed when it was last asked.
	executed *position.GTIDSet
	// unheld is when the server last said that it holds back no commit for a replica.
	unheld time.Time
}

func newVisibility(c *cursor) *visibility {
	return &visibility{
		ctx:         c.ctx,
		conn:        c.conn,
		stream:      c.stream,
		logger:      c.stream.opts.Logger,
		hasGTIDs:    c.settings.HasGTIDs(),
		unconfirmed: position.NewGTIDSet(),
		executed:    position.NewGTIDSet(),
	}
}

// await returns once readers see all the transactions that have been read.
func (v *visibility) await() error {
	if !v.hasGTIDs {
		return v.awaitSemiSync()
	}
	for started := time.Now(); !v.executed.Contain(&v.unconfirmed.MysqlGTIDSet); {
		// The text of a GTID set holds nothing that needs quoting, and a bound
		// parameter would cost a second round trip.
		row, err := server.TextRow(v.ctx, v.conn.DB,
			"SELECT WAIT_FOR_EXECUTED_GTID_SET('"+strings.ReplaceAll(v.unconfirmed.String(), "'", "")+"', 1), @@global.gtid_executed")
		if err != nil {
			return err
		}
		v.executed, err = position.ParseGTIDs(row[1])
		if err != nil {
			return err
		}
		if row[0] == "0" {
			break
		}
		if err := v.waitLonger(time.Since(started)); err != nil {
			return err
		}
	}
	clear(v.unconfirmed.MysqlGTIDSet)
	return nil
}

// awaitSemiSync stands in for GTIDs. Commits pass through three stages in groups, so one that is
// in the log is visible once the last stage has been seen empty, or with another group, three times.
func (v *visibility) awaitSemiSync() error {
	const (
		stages      = 3
		offHoldsFor = 50 * time.Millisecond
	)
	if time.Since(v.unheld) < offHoldsFor {
		return nil
	}
	var last server.SemiSync
	for started, passed := time.Now(), 0; passed < stages; {
		now, err := v.conn.SemiSync(v.ctx, last)
		switch {
		case err != nil:
			return err
		case !now.Hides:
			v.unheld = time.Now()
			return nil
		case !now.Waits, last.Hides && now.Released != last.Released:
			passed++
		case time.Since(started) > 2*dump.Silence:
			return errNotReadable
		}
		last = now
		if err := wait.For(v.ctx, min(time.Since(started)/4, 50*time.Millisecond)); err != nil {
			return err
		}
	}
	return nil
}

// waitLonger has the position remember what is awaited, since a failover may now
// lose it. In the end it gives up: the next session sees whether it is still logged.
func (v *visibility) waitLonger(waited time.Duration) error {
	switch {
	case waited > 2*dump.Silence:
		return errNotReadable
	case waited > dump.Silence:
		v.logger.Warn(errNotReadable.Error())
	}
	if v.stream.sent.GTIDs == nil || v.stream.sent.Ahead.Holds(v.unconfirmed) {
		return nil
	}
	v.stream.sent.Remember(v.unconfirmed)
	return v.stream.emitInPlace(nil)
}
