package binlog

import (
	"slices"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// Rows are logged at PREPARE, when readers still see the old value, so they are
// held until XA COMMIT. Past this limit or the budget of memory, or after a restart, the commit is a gap.
const maxPreparedXIDs = 1000

// countXA notes the memory of the transactions that are prepared, and of a further one.
func (st *stream) countXA(further int) {
	for _, c := range st.prepared {
		further += c.bytes
	}
	st.preparedMemory.Set(further)
}

// capXA trades the rows of the current XA transaction for gaps once memory is short.
func (s *session) capXA() {
	s.stream.countXA(s.tx.xa.bytes)
	if !s.stream.preparedMemory.Short() {
		return
	}
	s.stream.countXA(0)
	for _, t := range s.tx.xa.tables() {
		s.lose(incomplete(t, "an XA transaction was too large to hold until its commit"))
	}
	*s.tx.xa = chunk{gaps: slices.DeleteFunc(s.tx.xa.gaps, func(g sources.Gap) bool { return g.Known != nil }), forgotten: true}
}

func incomplete(t ddl.Name, reason string) sources.Gap {
	return sources.Gap{Kind: sources.GapIncomplete, Table: sources.Table(t), Reason: reason}
}

func (s *session) prepareXA(onePhase bool) {
	held, xid := s.tx.xa, s.tx.xid
	s.tx.xa = nil
	switch {
	case held == nil:
	case onePhase:
		s.release(held)
	case len(s.at.Prepared) < maxPreparedXIDs:
		if s.at.Prepared == nil {
			s.at.Prepared = map[string][]ddl.Name{}
		}
		s.stream.prepared[xid] = held
		s.at.Prepared[xid] = held.tables()
	}
	s.stream.countXA(0)
	s.end()
}

func (s *session) finishXA(xid string, commit bool) {
	held, haveRows := s.stream.prepared[xid]
	tables, haveTables := s.at.Prepared[xid]
	delete(s.stream.prepared, xid)
	delete(s.at.Prepared, xid)
	s.stream.countXA(0)
	switch {
	case !commit:
	case haveRows:
		s.release(held)
	case haveTables:
		s.cascades.Forget(sources.Table{}) // the position lists only the tables that are watched
		for _, t := range tables {
			s.lose(incomplete(t, "an XA transaction was prepared before a restart and committed after it"))
		}
	default:
		s.lose(incomplete(ddl.Name{}, "an XA transaction was committed whose rows were never seen"))
	}
	s.end()
}

func (s *session) release(held *chunk) {
	if s.tx.early {
		return
	}
	if held.forgotten || len(held.gaps) > 0 {
		s.cascades.Forget(sources.Table{}) // snapshots since it was prepared have not shown it
	}
	s.cascades.Commit(held.steps, s.tx.id)
	out := s.target()
	out.changes = append(out.changes, held.changes...)
	out.bytes += held.bytes
	for _, g := range held.gaps {
		out.addGap(g)
	}
}
