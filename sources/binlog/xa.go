package binlog

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// maxPreparedXIDs bounds the XA transactions that await their commit.
const maxPreparedXIDs = 1000

// xaTransactions holds the rows of each until its XA COMMIT, since they are logged at PREPARE, when readers still see the old value.
// The commit is a gap instead past maxPreparedXIDs or the budget of memory, and after a restart.
type xaTransactions struct{ *cursor }

// handle takes a statement that begins with XA.
func (x xaTransactions) handle(statement string) {
	verb, xid, _ := strings.Cut(strings.TrimPrefix(statement, "XA "), " ")
	switch verb {
	case "START":
		x.tx.explicit = true
		x.tx.xa = &chunk{}
	case "END":
		x.tx.xid = xid
	default:
		x.finish(xid, verb != "ROLLBACK")
	}
}

// count notes the memory of those that are prepared and of the one that is being read, whose bytes are given.
func (x xaTransactions) count(bytes int) {
	for _, c := range x.stream.prepared {
		bytes += c.Bytes
	}
	x.stream.preparedMemory.Set(bytes)
}

// limit trades the rows of the current one for gaps once memory is short.
func (x xaTransactions) limit() {
	held := x.tx.xa
	x.count(held.Bytes)
	if !x.stream.preparedMemory.Short() {
		return
	}
	x.count(0)
	for _, t := range held.tables() {
		x.lose(incomplete(t, "an XA transaction was too large to hold until its commit"))
	}
	ofWholeTables := slices.DeleteFunc(held.gaps, func(g sources.Gap) bool { return g.Known != nil })
	*held = chunk{gaps: ofWholeTables, forgotten: true}
}

// prepare ends the current one. With onePhase, that commits it too.
func (x xaTransactions) prepare(onePhase bool) {
	held := x.tx.xa
	x.tx.xa = nil
	switch {
	case held == nil:
	case onePhase:
		x.release(held)
	case len(x.at.Prepared) < maxPreparedXIDs:
		if x.at.Prepared == nil {
			x.at.Prepared = map[string][]ddl.Name{}
		}
		x.stream.prepared[x.tx.xid] = held
		x.at.Prepared[x.tx.xid] = held.tables()
	}
	x.count(0)
	x.endTransaction()
}

// finish commits one that was prepared, or rolls it back.
func (x xaTransactions) finish(xid string, commit bool) {
	held, haveRows := x.stream.prepared[xid]
	tables, haveTables := x.at.Prepared[xid]
	delete(x.stream.prepared, xid)
	delete(x.at.Prepared, xid)
	x.count(0)
	switch {
	case !commit:
	case haveRows:
		x.release(held)
	case haveTables:
		x.cascades.Forget(sources.Table{}) // the position lists only the tables that are watched
		for _, t := range tables {
			x.lose(incomplete(t, "an XA transaction was prepared before a restart and committed after it"))
		}
	default:
		x.lose(incomplete(ddl.Name{}, "an XA transaction was committed whose rows were never seen"))
	}
	x.endTransaction()
}

// release adds the rows of one that has committed to the batch.
func (x xaTransactions) release(held *chunk) {
	if x.tx.early {
		return
	}
	if held.forgotten || len(held.gaps) > 0 {
		x.cascades.Forget(sources.Table{}) // snapshots since it was prepared have not shown it
	}
	x.cascades.Commit(held.steps, x.tx.id)
	out := x.target()
	out.Changes = append(out.Changes, held.Changes...)
	out.Bytes += held.Bytes
	for _, g := range held.gaps {
		out.addGap(g)
	}
}

func incomplete(t ddl.Name, reason string) sources.Gap {
	return sources.Gap{Kind: sources.GapIncomplete, Table: sources.Table(t), Reason: reason}
}
