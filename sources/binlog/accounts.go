package binlog

import (
	"fmt"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
)

// accounts checks two things that the log cannot say of itself, and raises a gap if one fails: whatever
// a server has executed must come through its log, and whatever was once seen in a log must stay in it.
type accounts struct {
	*cursor
	// ends are points at which the watch saw the log end; nextEnd is the one to reach.
	ends    chan position.Point
	nextEnd *position.Point
}

// checkEnds compares the position with each end of the log that it has passed.
func (a *accounts) checkEnds() error {
	if a.tx.open {
		return nil
	}
	if a.stream.isBounded() {
		if err := a.checkUnlogged(a.stream.until.Point); err != nil {
			return err
		}
	}
	if a.nextEnd == nil {
		select {
		case end := <-a.ends:
			a.nextEnd = &end
		default:
			return nil
		}
	}
	end := *a.nextEnd
	if a.at.Beyond(end) {
		a.nextEnd = nil
	}
	return a.checkUnlogged(end)
}

// checkUnlogged raises a gap for the transactions that the server had executed at a
// point, if the log up to there has been read and did not hold them.
func (a *accounts) checkUnlogged(p position.Point) error {
	if a.at.GTIDs == nil || p.GTIDs == nil {
		return nil
	}
	if !a.at.Beyond(p) || a.at.GTIDs.Holds(p.GTIDs) {
		return nil
	}
	row, err := server.TextRow(a.ctx, a.conn.DB, "SELECT GTID_SUBTRACT(?, ?)", p.GTIDs.String(), a.at.GTIDs.String())
	if err != nil {
		return err
	}
	unlogged, err := position.ParseGTIDs(row[0])
	if err != nil {
		return err
	}
	a.lose(sources.Gap{
		Kind:   sources.GapHistory,
		Reason: fmt.Sprintf("the server has %s, which its log never held, as after restoring a dump", unlogged),
	})
	a.at.GTIDs = a.at.GTIDs.Union(unlogged)
	a.out.moved = true
	return nil
}

// checkAhead raises a gap if the log has been read to its end, and
// transactions that were seen earlier have not come again.
func (a *accounts) checkAhead(end position.Point) {
	if a.at.Ahead == nil || !a.at.Beyond(end) {
		return
	}
	if !a.at.GTIDs.Holds(a.at.Ahead) {
		a.lose(sources.Gap{Kind: sources.GapHistory, Reason: "the log lacks transactions that it held before, and which the cache may reflect"})
	}
	a.at.Ahead = nil
	a.out.moved = true
}
