package binlog

import (
	"context"
	"fmt"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
)

// Whatever a server has executed must come through its log, and whatever was
// once seen in a log must stay in it. This file raises the gap when one does not.

// accountForEnds compares the position with each end of the log that it has passed.
func (s *session) accountForEnds() error {
	if s.tx.open {
		return nil
	}
	if s.stream.until != nil {
		if err := s.account(s.stream.until.Point); err != nil {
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
	if s.at.Beyond(end) {
		s.nextEnd = nil
	}
	return s.account(end)
}

// account raises a gap for the transactions that the server had executed at a
// position.Point, if the log up to there has been read and did not hold them.
func (s *session) account(p position.Point) error {
	if s.at.GTIDs == nil || p.GTIDs == nil || !s.at.Beyond(p) || s.at.GTIDs.Holds(p.GTIDs) {
		return nil
	}
	unlogged, err := subtract(s.ctx, s.conn.DB, p.GTIDs, s.at.GTIDs)
	if err != nil {
		return err
	}
	s.lose(sources.Gap{Kind: sources.GapHistory, Reason: fmt.Sprintf("the server has %s, which its log never held, as after restoring a dump", unlogged)})
	s.at.GTIDs = s.at.GTIDs.Union(unlogged)
	s.out.moved = true
	return nil
}

// accountForAhead raises a gap if the log has been read to its end, and
// transactions that were seen earlier have not come again.
func (s *session) accountForAhead(end position.Point) {
	if s.at.Ahead != nil && s.at.Beyond(end) {
		if !s.at.GTIDs.Holds(s.at.Ahead) {
			s.lose(sources.Gap{Kind: sources.GapHistory, Reason: "the log lacks transactions that it held before, and which the cache may reflect"})
		}
		s.at.Ahead, s.out.moved = nil, true
	}
}

// Remember implements sources.Rememberer.
func (s *Source) Remember(p, read sources.Position) sources.Position {
	at, errAt := position.Decode(p)
	later, errLater := position.Decode(read)
	if errAt != nil || errLater != nil || at.GTIDs == nil {
		return p
	}
	at.Remember(later.GTIDs, later.Ahead)
	noted, err := at.Encode()
	if err != nil {
		return p
	}
	return noted
}

func subtract(ctx context.Context, q server.Querier, a, b *position.GTIDSet) (*position.GTIDSet, error) {
	row, err := server.TextRow(ctx, q, "SELECT GTID_SUBTRACT(?, ?)", a.String(), b.String())
	if err != nil {
		return nil, err
	}
	return position.ParseGTIDs(row[0])
}
