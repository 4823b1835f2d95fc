package binlog

import (
	"errors"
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

// awaitReadable waits until readers see the batch's transactions.
func (s *session) awaitReadable() error {
	if !s.settings.HasGTIDs() {
		return s.awaitSemiSync()
	}
	o := &s.out
	for started := time.Now(); !o.readable.Contain(&o.unconfirmed.MysqlGTIDSet); {
		// The text of a GTID set holds nothing that needs quoting, and a bound
		// parameter would cost a second round trip.
		row, err := server.TextRow(s.ctx, s.conn.DB,
			"SELECT WAIT_FOR_EXECUTED_GTID_SET('"+strings.ReplaceAll(o.unconfirmed.String(), "'", "")+"', 1), @@global.gtid_executed")
		if err != nil {
			return err
		}
		o.readable, err = position.ParseGTIDs(row[1])
		if err != nil {
			return err
		}
		if row[0] == "0" {
			break
		}
		if err := s.waitLonger(time.Since(started)); err != nil {
			return err
		}
	}
	clear(o.unconfirmed.MysqlGTIDSet)
	return nil
}

// awaitSemiSync stands in for GTIDs. Commits pass through three stages in groups, so one that is
// in the log is visible once the last stage has been seen empty, or with another group, three times.
func (s *session) awaitSemiSync() error {
	const stages, offHoldsFor = 3, 50 * time.Millisecond
	if time.Since(s.unheld) < offHoldsFor {
		return nil
	}
	var last server.SemiSync
	for started, passed := time.Now(), 0; passed < stages; {
		now, err := s.conn.SemiSync(s.ctx, last)
		switch {
		case err != nil:
			return err
		case !now.Hides:
			s.unheld = time.Now()
			return nil
		case !now.Waits || last.Hides && now.Released != last.Released:
			passed++
		case time.Since(started) > 2*dump.Silence:
			return errNotReadable
		}
		last = now
		if err := wait.For(s.ctx, min(time.Since(started)/4, 50*time.Millisecond)); err != nil {
			return err
		}
	}
	return nil
}

// waitLonger has the position remember what is awaited, since a failover may now
// lose it. In the end it gives up: the next session sees whether it is still logged.
func (s *session) waitLonger(waited time.Duration) error {
	switch {
	case waited > 2*dump.Silence:
		return errNotReadable
	case waited > dump.Silence:
		s.logger.Warn(errNotReadable.Error())
	}
	if s.stream.sent.GTIDs == nil || s.stream.sent.Ahead.Holds(s.out.unconfirmed) {
		return nil
	}
	s.stream.sent.Remember(s.out.unconfirmed)
	return s.stream.emitInPlace(nil)
}
