package binlog

import (
	"bytes"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/dump"
	"github.com/invalidator/invalidator/sources/binlog/internal/reach"
	"github.com/invalidator/invalidator/sources/binlog/internal/row"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// maxStatementBytes is how much of a statement is read.
const maxStatementBytes = 4 << 20

// statements reads the events that hold SQL: transaction control, DDL, and writes that were not logged as rows.
type statements struct {
	*cursor
	decoder *row.Decoder
	xa      xaTransactions
	emitter *emitter
	// programs are the server's triggers, views and routines. It is nil until a write needs them.
	programs *reach.Programs
}

// handle takes one event. Cut says that it holds only the start of its statement.
func (s *statements) handle(e *replication.QueryEvent, cut bool) error {
	if len(e.Query) > maxStatementBytes {
		e.Query = e.Query[:maxStatementBytes]
		cut = true
	}
	if s.control(e.Query) {
		return nil
	}
	vars := dump.ReadStatusVars(e.StatusVars)
	text, err := s.decoder.Charsets.Decode(s.ctx, vars.Collation, e.Query)
	if err != nil {
		return err
	}
	c := s.settings.Dialect()
	c.DB = string(e.Schema)
	c.Mode = vars.Mode
	c.Strict = vars.Strict
	c.At = s.tx.committed
	c.Cut = cut
	if err := s.apply(string(text), c, vars.Databases); err != nil {
		return err
	}
	if !s.tx.explicit {
		s.endTransaction()
	}
	return nil
}

// control takes a statement that only steers its transaction, and reports whether it is one.
func (s *statements) control(query []byte) bool {
	switch {
	case string(query) == "BEGIN":
		s.tx.explicit = true
	case string(query) == "COMMIT", s.tx.tentative:
		s.endTransaction()
	case string(query) == "ROLLBACK": // MyISAM keeps its rows, and InnoDB does not
		s.cascades.Doubt()
		s.endTransaction()
	case bytes.HasPrefix(query, []byte("ROLLBACK TO ")):
		s.cascades.Doubt()
	case bytes.HasPrefix(query, []byte("SAVEPOINT ")): // which some frameworks send with every write
	case bytes.HasPrefix(query, []byte("XA ")):
		s.xa.handle(string(query))
	default:
		return false
	}
	return true
}

// apply takes DDL, or a write that was logged as its SQL. Databases are those that the log says it has touched, or nil.
func (s *statements) apply(text string, c ddl.Context, databases []string) error {
	// The rows so far must be joined by the foreign keys that they had.
	if s.emitter.joins && !s.tx.explicit && len(s.out.Changes) > 0 {
		if err := s.emitter.flush(); err != nil {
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
	if !s.tx.explicit { // it is DDL, and even a grant changes which programs can be seen
		s.programs = nil
	}
	// An earlier write was judged by the programs as they are today. If they have changed since it ran, that may have been wrong.
	if st.Reprograms && s.at.Narrowed != nil {
		s.at.Narrowed = nil
		s.loseWrites(sources.Table{}, "a write was logged as a statement, and the triggers, views or routines that it met have changed since")
	}

	// Its gaps concern the tables that were watched before it.
	s.raise(before.Spell(st.Gaps...))
	s.loseIn(before, st.Misread)
	skipsNoRows := !s.tx.early && !s.tx.explicit
	s.cascades.Rewrite(st.Effects, skipsNoRows)
	s.out.seen = append(s.out.seen, st.Seen...)
	return nil
}

// unloggedWrite raises a gap for the tables that a write may have changed, since the log has none of its rows. Those are:
//   - the ones that it reaches by itself and through triggers, views and routines, if those can be read;
//   - else all in the databases that the log lists for it;
//   - else all on the server, for which the zero Table stands.
func (s *statements) unloggedWrite(w *ddl.Write, databases []string) (err error) {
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
		s.loseWrites(t, "a write was logged as a statement; keep binlog_format at ROW in every session")
	}
	return nil
}
