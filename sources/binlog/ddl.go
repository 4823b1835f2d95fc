package binlog

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/text/sqltext"
	"github.com/invalidator/invalidator/sources"
)

// A statement is what a logged query means for tables.
type statement struct {
	effects []effect
	// opensTransaction says that the rows of a CREATE ... SELECT follow.
	opensTransaction bool
}

// An effect is what a statement did to one table, database or server.
type effect struct {
	table sources.Table
	// gap is empty if no value changed.
	gap    sources.GapKind
	reason string
	// reshapes says that the columns under this name may be others now.
	reshapes        bool
	dropsForeignKey bool
}

func (e effect) covers(t sources.Table) bool {
	return (e.table.DB == "" || e.table.DB == t.DB) && (e.table.Name == "" || e.table.Name == t.Name)
}

// readStatement reads a query that ran in database db. Only what is known to
// be harmless is let pass; what it cannot follow is a gap on every table.
func readStatement(query, db string, mode sqltext.Mode) statement {
	tokens, err := sqltext.Split(query, mode)
	r := &ddlReader{rest: tokens, db: db}
	if !r.statement() || err != nil && len(r.effects) > 0 {
		return statement{effects: []effect{{gap: sources.GapAlter, reason: "a statement in the log was not understood", reshapes: true}}}
	}
	n := len(tokens)
	return statement{
		effects:          r.effects,
		opensTransaction: n > 2 && tokens[0].Is("CREATE") && tokens[n-2].Is("START") && tokens[n-1].Is("TRANSACTION"),
	}
}

// A ddlReader's methods report whether they understood what they read.
type ddlReader struct {
	rest    []sqltext.Token
	db      string
	effects []effect
}

// take consumes the next token if it is one of words.
func (r *ddlReader) take(words ...string) bool {
	if len(r.rest) == 0 || !r.rest[0].Is(words...) {
		return false
	}
	r.rest = r.rest[1:]
	return true
}

// skipTo consumes everything up to and including word.
func (r *ddlReader) skipTo(word string) bool {
	i := slices.IndexFunc(r.rest, func(t sqltext.Token) bool { return t.Is(word) })
	r.rest = r.rest[i+1:]
	return i >= 0
}

func (r *ddlReader) name() (string, bool) {
	if r.take("IF") {
		r.take("NOT")
		r.take("EXISTS")
	}
	if len(r.rest) == 0 || !r.rest[0].IsName() || r.rest[0].Text == "" {
		return "", false
	}
	name := r.rest[0].Text
	r.rest = r.rest[1:]
	return name, true
}

func (r *ddlReader) table() (sources.Table, bool) {
	first, ok := r.name()
	if ok && r.take(".") {
		second, ok := r.name()
		return sources.Table{DB: first, Name: second}, ok
	}
	return sources.Table{DB: r.db, Name: first}, ok
}

// affect reads the name of a table and records e for it.
func (r *ddlReader) affect(e effect) (ok bool) {
	e.table, ok = r.table()
	r.effects = append(r.effects, e)
	return ok
}

func (r *ddlReader) affectEach(e effect) bool {
	for r.affect(e) {
		if !r.take(",") {
			return true
		}
	}
	return false
}

// otherObjects are what can be created, altered or dropped without a change to rows.
var otherObjects = strings.Fields(`USER ROLE VIEW TRIGGER PROCEDURE FUNCTION AGGREGATE EVENT DEFINER ALGORITHM SQL
	INDEX UNIQUE FULLTEXT SPATIAL TABLESPACE UNDO LOGFILE SERVER RESOURCE INSTANCE SEQUENCE PACKAGE LIBRARY TEMPORARY`)

func (r *ddlReader) statement() bool {
	switch {
	case r.take("INSERT", "UPDATE", "DELETE", "REPLACE", "LOAD", "SELECT", "WITH", "DO", "CALL"):
		// Its text need not name the tables that views and triggers write.
		r.effects = append(r.effects, effect{gap: sources.GapStatement, reason: "a write was logged as a statement; keep binlog_format at ROW in every session"})
		return true
	case r.take("TRUNCATE"):
		r.take("TABLE")
		return r.affect(effect{gap: sources.GapTruncate, reason: "TRUNCATE"})
	case r.take("REPAIR"):
		return r.skipTo("TABLE") && r.affectEach(effect{gap: sources.GapAlter, reason: "REPAIR TABLE"})
	case r.take("CREATE"):
		return r.create()
	case r.take("DROP"):
		return r.drop()
	case r.take("RENAME"):
		return r.take("USER") || r.take("TABLE", "TABLES") && r.rename()
	case r.take("ALTER"):
		return r.alter()
	case r.take("SET"):
		if r.take("STATEMENT") {
			return r.skipTo("FOR") && r.statement()
		}
		return r.take("PASSWORD", "DEFAULT")
	}
	return r.take("SAVEPOINT", "ROLLBACK", "RELEASE", "GRANT", "REVOKE", "FLUSH", "ANALYZE", "OPTIMIZE", "INSTALL", "UNINSTALL")
}

func (r *ddlReader) create() bool {
	e := effect{reshapes: true}
	if r.take("OR") && r.take("REPLACE") {
		e.gap, e.reason = sources.GapTruncate, "CREATE OR REPLACE"
	}
	switch {
	case r.take("DATABASE", "SCHEMA"):
		return r.database(e)
	case r.take("TABLE"):
		if slices.ContainsFunc(r.rest, func(t sqltext.Token) bool { return t.Is("SELECT") }) {
			e.gap, e.reason = sources.GapStatement, "CREATE TABLE ... SELECT was logged as a statement"
		}
		return r.affect(e)
	}
	return r.take(otherObjects...)
}

func (r *ddlReader) drop() bool {
	switch {
	case r.take("DATABASE", "SCHEMA"):
		return r.database(effect{gap: sources.GapTruncate, reason: "DROP DATABASE", reshapes: true})
	case r.take("TABLE", "TABLES"):
		return r.affectEach(effect{gap: sources.GapTruncate, reason: "DROP TABLE", reshapes: true})
	}
	return r.take(otherObjects...)
}

func (r *ddlReader) database(e effect) (ok bool) {
	e.table.DB, ok = r.name()
	if e.gap != "" {
		r.effects = append(r.effects, e)
	}
	return ok
}

var renamed = effect{gap: sources.GapRename, reason: "RENAME TABLE", reshapes: true}

func (r *ddlReader) rename() bool {
	for r.affect(renamed) && r.skipTo("TO") && r.affect(renamed) {
		if !r.take(",") {
			return true
		}
	}
	return false
}

func (r *ddlReader) alter() bool {
	r.take("ONLINE")
	ignore := r.take("IGNORE")
	if !r.take("TABLE") {
		return r.take("DATABASE", "SCHEMA") || r.take(otherObjects...)
	}
	table, ok := r.table()
	if ignore { // drops the rows that a new key refuses
		r.effects = append(r.effects, effect{table: table, gap: sources.GapAlter, reason: "ALTER IGNORE TABLE"})
	}
	for _, clause := range sqltext.Clauses(r.rest) {
		r.rest = clause
		e, understood := r.alterClause()
		e.table = table
		r.effects = append(r.effects, e)
		ok = ok && understood
	}
	return ok
}

// tableOptions change how a table is stored, not what it holds.
var tableOptions = strings.Fields(`ALGORITHM LOCK COMMENT AUTO_INCREMENT ROW_FORMAT KEY_BLOCK_SIZE COMPRESSION
	STATS_PERSISTENT STATS_AUTO_RECALC STATS_SAMPLE_PAGES CHARSET SET COLLATE`)

func (r *ddlReader) alterClause() (effect, bool) {
	indexes := []string{"INDEX", "KEY", "UNIQUE", "PRIMARY", "FULLTEXT", "SPATIAL", "CHECK"}
	partitions := effect{gap: sources.GapTruncate, reason: "partition or tablespace DDL"}
	values := effect{gap: sources.GapAlter, reason: "an ALTER TABLE that may change values", reshapes: true}
	switch {
	case r.take("ADD"):
		return effect{reshapes: !r.take(indexes...) && !r.take("CONSTRAINT", "FOREIGN", "PARTITION")}, true
	case r.take("DROP"):
		switch {
		case r.take(indexes...):
			return effect{}, true
		case r.take("FOREIGN", "CONSTRAINT"):
			return effect{dropsForeignKey: true}, true
		case r.take("PARTITION"):
			return partitions, true
		}
		return values, true
	case r.take("RENAME"):
		switch {
		case r.take("INDEX", "KEY"):
			return effect{}, true
		case r.take("COLUMN"):
			return values, true
		}
		r.take("TO", "AS", "=")
		return renamed, r.affect(renamed)
	case r.take("TRUNCATE", "DISCARD", "IMPORT"):
		return partitions, true
	case r.take("EXCHANGE", "CONVERT"):
		if r.take("TO") { // a character set
			return values, true
		}
		return partitions, r.skipTo("TABLE") && r.affect(partitions)
	case r.take("ALTER", "ENABLE", "DISABLE", "ANALYZE", "OPTIMIZE", "REBUILD", "CHECK", "COALESCE"):
		return effect{}, true
	}
	for len(r.rest) > 0 {
		switch {
		case r.take("FORCE", "DEFAULT", "CHARACTER"):
		case r.take("ENGINE"):
			r.take("=")
			if !r.take("InnoDB") {
				return values, true
			}
		case r.take(tableOptions...):
			r.take("=")
			r.rest = r.rest[min(1, len(r.rest)):]
		default:
			return values, true
		}
	}
	return effect{}, true
}
