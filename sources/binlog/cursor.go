package binlog

import (
	"context"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/cascade"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/binlog/internal/snapshot"
)

// A cursor is where a session stands in the log, and what it has gathered since its last batch. The parts of a session share one.
type cursor struct {
	ctx      context.Context // the link's callbacks take none
	stream   *stream
	conn     *server.Server
	settings server.Settings

	// at is the end of the last whole transaction, and tx the one after that.
	at position.Position
	tx transaction
	// streaming is set once the server has accepted the position.
	streaming bool
	// readUpTo is when the session was last at the end of the log.
	readUpTo time.Time

	history  *schema.History
	cascades *cascade.Tracker
	out      outbox
}

// A transaction is the group of events being read.
type transaction struct {
	open bool
	// explicit says that an XID, COMMIT or XA PREPARE ends it, not its first query.
	explicit bool
	// tentative says that it only starts, or takes back, an ALTER that MariaDB logs in two phases.
	tentative bool
	// early says that it precedes the time from which the stream starts.
	early     bool
	id        position.GTID
	committed time.Time
	progress  progress
	// xa collects the rows of an XA transaction, and xid names it.
	xa  *chunk
	xid string
}

func (tx *transaction) forCascades() cascade.Transaction {
	return cascade.Transaction{ID: tx.id, Prepared: tx.xa != nil}
}

// progress counts the rows events read of the transaction at one place.
type progress struct {
	start  position.Point
	events int
}

// newCursor returns one at a position. Skipped says that some of the log before that is lost, and DDL with it.
func newCursor(ctx context.Context, st *stream, settings server.Settings, at position.Position, skipped bool) (*cursor, error) {
	c := &cursor{ctx: ctx, stream: st, conn: st.conn, settings: settings, at: at}
	known, err := st.archive.Recall(ctx, &c.at, skipped)
	if err != nil {
		return nil, err
	}
	c.history, err = openHistory(ctx, st.conn, settings, st.opts.Watches, known)
	if err != nil {
		return nil, err
	}
	logsCascades, err := st.conn.LogsCascades(ctx, settings)
	if err != nil {
		return nil, err
	}
	opts := cascade.Options{Age: st.opts.SnapshotAge, Graph: c.history.Graph, Logger: st.opts.Logger}
	if !st.isBounded() && !logsCascades {
		opts.Server = snapshot.Server{Server: st.conn, Settings: settings, Reader: st.Reader, Age: st.opts.SnapshotAge}
	}
	c.cascades = cascade.New(opts)
	return c, nil
}

func openHistory(ctx context.Context, conn *server.Server, settings server.Settings, watches sources.Watches, known schema.Known) (*schema.History, error) {
	catalog := server.Catalog{Server: conn, Settings: settings}
	return schema.Open(ctx, catalog, schema.Scope{Watches: watches, Folds: settings.FoldsNames()}, known)
}

// target returns where the changes of the current transaction go.
func (c *cursor) target() *chunk {
	if c.tx.xa != nil {
		return c.tx.xa
	}
	if c.out.committed.IsZero() {
		c.out.committed = c.tx.committed
	}
	return &c.out.chunk
}

// lose is the one way to say that rows have changed unseen. It tells cascades not to trust
// what they know of those, and raises the gaps under each watched name of their tables.
func (c *cursor) lose(gaps ...sources.Gap) { c.loseIn(c.history.Graph(), gaps) }

// loseIn is lose for the tables as some graph has them.
func (c *cursor) loseIn(g *schema.Graph, gaps []sources.Gap) {
	for _, gap := range gaps {
		c.cascades.Forget(gap.Table)
	}
	c.raise(g.Spell(gaps...))
}

// loseWrites raises the gaps for unknown writes somewhere in t.
func (c *cursor) loseWrites(t sources.Table, reason string) {
	c.lose(c.history.Graph().StatementGaps(t, reason)...)
}

// raise adds gaps, as the watches spell them, to the current transaction.
func (c *cursor) raise(gaps []sources.Gap) {
	if c.tx.early {
		return
	}
	for _, g := range gaps {
		c.target().addGap(g)
	}
}

func (c *cursor) endTransaction() {
	if c.at.GTIDs != nil {
		c.at.GTIDs.Add(c.tx.id)
	}
	c.out.asOf = c.tx.committed
	c.out.caughtUp = false
	c.out.moved = true
	c.tx = transaction{}
	c.stream.unreadable = 0
}

// confirm settles what was read or judged by the catalogue of a point that has now been reached.
func (c *cursor) confirm() {
	gaps := c.history.Confirm(&c.at)
	gaps = append(gaps, c.history.Vacant(c.out.asOf)...)
	if len(gaps) > 0 {
		c.lose(gaps...)
	}
	if c.at.Narrowed != nil && c.at.Reached(*c.at.Narrowed) {
		c.at.Narrowed = nil
	}
}

// wasEmitted reports whether an earlier session emitted the current rows event.
func (c *cursor) wasEmitted() bool {
	sent := c.stream.sentOf
	return c.tx.progress.start == sent.start && c.tx.progress.events <= sent.events
}

// finished reports whether a bounded range has been read.
func (c *cursor) finished() bool {
	until := &c.stream.until
	if !c.stream.isBounded() || !c.streaming || c.tx.open {
		return false
	}
	if !until.Time.IsZero() {
		return c.readUpTo.After(until.Time)
	}
	if c.at.Reached(until.Point) || c.at.Beyond(until.Point) {
		return true
	}
	// After a failover, the end of the range may be among what was lost.
	return until.Server != c.at.Server && !c.readUpTo.IsZero()
}
