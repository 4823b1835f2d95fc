package binlog

import (
	"context"
	"fmt"

	"github.com/invalidator/invalidator/sources"
)

// Whatever a server has executed must come through its log, and whatever was
// once seen in a log must stay in it. This file raises the gap when one does not.

// accountForEnds compares the position with each end of the log that it has passed.
func (s *session) accountForEnds() error {
	if s.tx.open {
		return nil
	}
	if s.until != nil {
		if err := s.account(s.until.point); err != nil {
			return err
		}
	}
	if s.nextEnd == nil {
		select {
		case end := <-s.ends:
			s.nextEnd = &end
		default:
			return nil
		}
	}
	end := *s.nextEnd
	if s.at.beyond(end) {
		s.nextEnd = nil
	}
	return s.account(end)
}

// account raises a gap for the transactions that the server had executed at a
// point, if the log up to there has been read and did not hold them.
func (s *session) account(p point) error {
	if s.at.GTIDs == nil || p.GTIDs == nil || !s.at.beyond(p) || s.at.GTIDs.holds(p.GTIDs) {
		return nil
	}
	unlogged, err := subtract(s.ctx, s.db, p.GTIDs, s.at.GTIDs)
	if err != nil {
		return err
	}
	s.past.forgetAll()
	s.gap(sources.GapHistory, sources.Table{}, fmt.Sprintf("the server has %s, which its log never held, as after restoring a dump", unlogged))
	s.at.GTIDs = s.at.GTIDs.union(unlogged)
	s.out.moved = true
	return nil
}

// accountForAhead raises a gap if the log has been read to its end, and
// transactions that were seen earlier have not come again.
func (s *session) accountForAhead(end point) {
	if s.at.Ahead != nil && s.at.beyond(end) {
		if !s.at.GTIDs.holds(s.at.Ahead) {
			s.gap(sources.GapHistory, sources.Table{}, "the log lacks transactions that it held before, and which the cache may reflect")
		}
		s.at.Ahead, s.out.moved = nil, true
	}
}

// Remember returns p with a note of all that had been read at a later position.
// A stream from the result raises a gap if the server has lost any of that, as in
// a failover: readers may have cached it.
func (s *Source) Remember(p, read sources.Position) sources.Position {
	at, errAt := decodePosition(p)
	later, errLater := decodePosition(read)
	if errAt != nil || errLater != nil || at.GTIDs == nil {
		return p
	}
	at.remember(later.GTIDs, later.Ahead)
	noted, err := at.encode()
	if err != nil {
		return p
	}
	return noted
}

func subtract(ctx context.Context, q querier, a, b *gtidSet) (*gtidSet, error) {
	row, err := textRow(ctx, q, "SELECT GTID_SUBTRACT(?, ?)", a.String(), b.String())
	if err != nil {
		return nil, err
	}
	return parseGTIDs(row[0])
}
