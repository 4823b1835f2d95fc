package binlog

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/dump"
	"github.com/invalidator/invalidator/sources/binlog/internal/reach"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// maxStatementBytes is how much of a statement is read.
const maxStatementBytes = 4 << 20

// query handles the statements in the log: transaction control, DDL, and
// writes that were not logged as rows. Cut says that the event holds only the start of one.
func (s *session) query(e *replication.QueryEvent, cut bool) error {
	if len(e.Query) > maxStatementBytes {
		e.Query, cut = e.Query[:maxStatementBytes], true
	}
	switch query := e.Query; {
	case string(query) == "BEGIN":
		s.tx.explicit = true
		return nil
	case string(query) == "COMMIT", s.tx.tentative:
		s.end()
		return nil
	case string(query) == "ROLLBACK": // MyISAM keeps its rows, and InnoDB does not
		s.cascades.Doubt()
		s.end()
		return nil
	case bytes.HasPrefix(query, []byte("ROLLBACK TO ")):
		s.cascades.Doubt()
		return nil
	case bytes.HasPrefix(query, []byte("SAVEPOINT ")): // which some frameworks send with every write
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

	vars := dump.ReadStatusVars(e.StatusVars)
	text, err := s.tables.decoder.Charsets.Decode(s.ctx, vars.Collation, e.Query)
	if err != nil {
		return err
	}
	c := s.settings.Dialect()
	c.DB = string(e.Schema)
	c.Mode = vars.Mode
	c.Strict = vars.Strict
	c.At = s.tx.committed
	c.Cut = cut
	if err := s.statement(string(text), c, vars.Databases); err != nil {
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
	before := s.history.Graph()
	st, err := s.history.Apply(s.ctx, text, c, &s.at)
	if err != nil {
		return err
	}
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
	s.raise(before.Spell(st.Gaps...)) // the effects say more exactly what these mean to cascades
	s.loseIn(before, st.Misread)
	s.cascades.Rewrite(st.Effects, !s.tx.early && !s.tx.explicit) // else rows may be skipped
	s.out.seen = append(s.out.seen, st.Seen...)
	return nil
}

// unloggedWrite raises the gaps of a write. databases is nil if the log does not list them.
func (s *session) unloggedWrite(w *ddl.Write, databases []string) (err error) {
	tables := []sources.Table{{}}
	if databases != nil {
		tables = nil
	}
	for _, db := range databases {
		tables = append(tables, s.settings.Fold(sources.Table{DB: db}))
	}
	if s.tx.early || !slices.ContainsFunc(tables, s.history.Graph().Concerns) {
		return nil
	}
	if s.programs == nil {
		s.programs, err = reach.Load(s.ctx, s.conn, s.settings)
		if err != nil {
			return err
		}
	}
	if written, known := s.programs.Reach(w, databases); known {
		tables = written
		if !s.at.Reached(s.programs.At) {
			s.at.Narrowed = &s.programs.At
		}
	}
	for _, t := range tables {
		s.written(t, "a write was logged as a statement; keep binlog_format at ROW in every session")
	}
	return nil
}

// written raises the gaps for unknown writes somewhere in t.
func (s *session) written(t sources.Table, reason string) {
	s.lose(s.history.Graph().StatementGaps(t, reason)...)
}
