package binlog

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// query handles the statements in the log: transaction control, DDL, and
// writes that were not logged as rows.
func (s *session) query(e *replication.QueryEvent) error {
	switch string(e.Query) {
	case "BEGIN":
		s.tx.explicit = true
		return nil
	case "COMMIT", "ROLLBACK": // MyISAM keeps its rows either way
		s.end()
		return nil
	}
	if bytes.HasPrefix(e.Query, []byte("SAVEPOINT ")) { // which some frameworks send with every write
		return nil
	}
	if rest, ok := strings.CutPrefix(string(e.Query), "XA "); ok {
		verb, xid, _ := strings.Cut(rest, " ")
		switch verb {
		case "START":
			s.tx.explicit = true
			s.tx.xa = &chunk{}
		case "END":
			s.tx.xid = xid
		default:
			s.finishXA(xid, verb != "ROLLBACK")
		}
		return nil
	}

	vars := readStatusVars(e.StatusVars)
	text, err := s.charsets.byCollation(vars.collation).decode(s.ctx, nil, e.Query)
	if err != nil {
		return err
	}
	c := s.server.dialect()
	c.DB, c.Mode, c.Strict = string(e.Schema), vars.mode, vars.strict
	c.Absent = func(t sources.Table) bool { return s.history.lacks(t) && s.maySee(s.ctx, t) }
	if err := s.statement(string(text), c, vars.databases); err != nil {
		return err
	}
	if !s.tx.explicit {
		s.end()
	}
	return nil
}

func (s *session) statement(text string, c ddl.Context, databases []string) error {
	// The rows so far must be joined by the foreign keys that they had.
	if s.joins && !s.tx.explicit && len(s.out.changes) > 0 {
		if err := s.flush(); err != nil {
			return err
		}
	}
	h := s.history
	before := s.currentGraph()
	var guessed []sources.Table
	for t := range h.pending {
		if h.sure[t] == nil && h.def(t) != nil {
			guessed = append(guessed, t)
		}
	}
	st := h.sure.Apply(text, c)
	s.tx.explicit = s.tx.explicit || st.OpensTransaction
	if st.Write != nil {
		return s.unloggedWrite(st.Write, databases)
	}
	if !s.tx.explicit {
		s.programs = nil // a grant changes what is seen of them, too
	}
	if st.Reprograms && s.at.Narrowed != nil {
		s.at.Narrowed = nil
		s.written(sources.Table{}, "a write was logged as a statement, and the triggers, views or routines that it met have changed since")
	}
	for _, g := range st.Gaps {
		s.raise(g)
	}
	if len(st.Effects) == 0 {
		return nil
	}
	for _, e := range st.Effects {
		s.doubt(e, before, guessed)
		s.out.altered = s.out.altered || e.Reshapes && len(before.names(e.Table)) > 0
	}
	if err := h.outdate(s.ctx, st.Effects); err != nil {
		return err
	}
	s.rewrite(st.Effects)
	s.tell(st.Effects)
	return nil
}

// tell passes on the definitions that DDL has left.
func (s *session) tell(effects []ddl.Effect) {
	for _, e := range effects {
		if e.Table.Name == "" {
			continue
		}
		for _, name := range s.history.spellings(e.Table) {
			s.out.seen = append(s.out.seen, sources.TableInfo{Table: name, Columns: columnsOf(s.history.def(e.Table))})
		}
	}
}

// doubt raises the gaps for having used definitions that were sighted after e.
func (s *session) doubt(e ddl.Effect, g *graph, guessed []sources.Table) {
	for name := range s.at.Unsure {
		db, table, _ := strings.Cut(name, "\x00")
		t := sources.Table{DB: db, Name: table}
		if e.Reshapes && e.Covers(t) && (slices.Contains(guessed, t) || s.history.sure[t] == nil) {
			s.gap(sources.GapIncomplete, t, "rows were read with column names from after a later DDL; "+adviceMetadata)
			delete(s.at.Unsure, name)
		}
	}
	for _, t := range guessed {
		refers := slices.ContainsFunc(g.into[t], func(in *edge) bool { return in.parent() == e.Table })
		if e.DropsKey && e.Table == t || e.Renames && refers {
			s.cascadeGap(t, "a foreign key was dropped or renamed; what it cascaded before that is not known")
		}
	}
}

// rewrite tells the journals what DDL did to their tables.
func (s *session) rewrite(effects []ddl.Effect) {
	s.currentGraph()
	p := &s.past
	for _, e := range effects {
		if e.DropsKey { // under a name that the server chose, it is believed in until the next sighting
			p.blur()
		}
		for t, j := range p.journals {
			if !e.Covers(t) {
				continue
			}
			p.wanted = true // a snapshot cannot read a table that was rebuilt
			if e.Refills || e.Empties {
				p.forget(t)
				j.whole = e.Empties && !s.tx.early && !s.tx.explicit // where rows may be skipped
			}
		}
	}
}
