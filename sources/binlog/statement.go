package binlog

import (
	"encoding/binary"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/internal/text/sqltext"
	"github.com/invalidator/invalidator/sources"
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

	mode, collation := readStatusVars(e.StatusVars)
	text, err := s.catalog.charsets.byCollation(collation).decode(s.ctx, nil, e.Query)
	if err != nil {
		return err
	}
	st := readStatement(string(text), string(e.Schema), mode)
	for _, effect := range st.effects {
		if err := s.affect(effect); err != nil {
			return err
		}
	}
	s.tx.explicit = s.tx.explicit || st.opensTransaction
	if !s.tx.explicit {
		s.end()
	}
	return nil
}

func (s *session) affect(e effect) error {
	if s.server.foldsNames() {
		e.table = sources.Table{DB: strings.ToLower(e.table.DB), Name: strings.ToLower(e.table.Name)}
	}
	if e.gap != "" {
		s.gap(e.gap, e.table, e.reason)
	}
	if e.gap == sources.GapStatement && !e.reshapes {
		return nil
	}
	if e.dropsForeignKey && !s.at.reached(s.catalog.cascadesAt) {
		// The catalogue was read after this, so it never showed the key.
		for _, t := range append(s.catalog.cascades.downstream(e.table), e.table) {
			s.gap(sources.GapCascade, t, "a foreign key was dropped; what it cascaded before that is not known")
		}
	}
	clear(s.layouts)
	s.catalog.cascadesStale = true
	if !e.reshapes {
		return nil
	}
	for name := range s.at.Unsure {
		if t := parseTableKey(name); e.covers(t) {
			s.gap(sources.GapIncomplete, t, "rows were read with column names from after a later DDL; "+adviceMetadata)
			delete(s.at.Unsure, name)
		}
	}
	s.out.altered = s.out.altered || s.opts.Watches.Cover(e.table)
	return s.catalog.refresh(s.ctx, e)
}

// readStatusVars finds the session's sql_mode and client collation. They come
// early in the list, before any entry whose length is not known here.
func readStatusVars(vars []byte) (mode sqltext.Mode, collation uint64) {
	const (
		flags, sqlMode, autoIncrement, charset, catalog = 0, 1, 3, 4, 6
		ansiQuotes, noBackslashEscapes                  = 1 << 2, 1 << 20
	)
	for len(vars) > 2 {
		code, rest := vars[0], vars[1:]
		var size int
		switch {
		case code == flags, code == autoIncrement:
			size = 4
		case code == catalog:
			size = 1 + int(rest[0])
		case code == sqlMode && len(rest) >= 8:
			bits := binary.LittleEndian.Uint64(rest)
			mode = sqltext.Mode{ANSIQuotes: bits&ansiQuotes != 0, NoBackslashEscapes: bits&noBackslashEscapes != 0}
			size = 8
		case code == charset:
			return mode, uint64(binary.LittleEndian.Uint16(rest))
		default:
			return mode, 0
		}
		vars = rest[min(size, len(rest)):]
	}
	return mode, 0
}
