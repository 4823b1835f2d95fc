package ddl

import (
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// A Statement is what a logged query means for tables.
type Statement struct {
	Gaps    []sources.Gap
	Effects []Effect
	// Write is set for a write that was logged as its text.
	Write *Write
	// Reprograms says that a trigger, a view or a routine may not be what it was.
	Reprograms bool
	// OpensTransaction says that the rows of a CREATE ... SELECT follow.
	OpensTransaction bool
}

// An Effect is what a statement did to one table, database or server.
type Effect struct {
	Table sources.Table
	// Reshapes says that the columns under this name may be others now, and Refills
	// that the rows may. Empties says that there are none.
	Reshapes, Refills, Empties bool
	// Renames says that foreign keys now know the table, or a column, by another name.
	Renames  bool
	DropsKey bool
}

// Covers reports whether e concerns t.
func (e Effect) Covers(t sources.Table) bool {
	return e.Table.Covers(t)
}

// Apply changes s as a query did. Only what is known to be harmless is let pass;
// what it cannot follow is a gap on every table.
func (s Schema) Apply(query string, c Context) Statement {
	tokens, err := sqltext.Split(query, c.Mode)
	r := &reader{cursor: cursor{&c, tokens}, schema: s}
	understood := r.statement()
	whole := err == nil && !c.Cut
	if r.Write != nil {
		r.Write.Cut = !whole
	}
	mayHaveMoreEffects := !whole && len(r.Effects) > 0
	if !understood || mayHaveMoreEffects {
		for t := range s {
			s[t] = nil
		}
		return Statement{
			Gaps:    []sources.Gap{{Kind: sources.GapAlter, Reason: "a statement in the log was not understood"}},
			Effects: []Effect{{Reshapes: true, Refills: true}},
		}
	}
	r.doubtCopies()
	for _, e := range r.Effects {
		if def := s[e.Table]; def != nil && def.Birth != "" { // the server may have made it anew
			s[e.Table] = def.clone()
			s[e.Table].Birth = ""
		}
	}
	n := len(tokens)
	r.OpensTransaction = n > 2 && tokens[0].Is("CREATE") && tokens[n-2].Is("START") && tokens[n-1].Is("TRANSACTION")
	return r.Statement
}

// maxItems is how many columns, clauses or tables a statement is followed through. Each may be compared with each other one.
const maxItems = 5000

// A reader's methods report whether they understood what they read.
type reader struct {
	cursor
	Statement
	schema Schema
}

func (r *reader) gap(kind sources.GapKind, t sources.Table, reason string) {
	r.Gaps = append(r.Gaps, sources.Gap{Kind: kind, Table: t, Reason: reason})
}

// absent reports whether a table or a database is known not to exist.
func (r *reader) absent(t sources.Table) bool {
	for known := range r.schema {
		if t.Covers(known) {
			return false
		}
	}
	return r.Absent != nil && r.Absent(t)
}

// statement reads one by its first words, and reports whether it understood that.
func (r *reader) statement() bool {
	switch {
	case r.at("INSERT", "UPDATE", "DELETE", "REPLACE", "LOAD", "SELECT", "WITH", "DO", "CALL"):
		r.Write = r.write()
		return true
	case r.take("TRUNCATE"):
		r.take("TABLE")
		t, ok := r.table(r.DB)
		r.gap(sources.GapTruncate, t, "TRUNCATE")
		r.Effects = append(r.Effects, Effect{Table: t, Empties: true})
		return ok
	case r.take("REPAIR"):
		return r.skipTo("TABLE") && r.eachTable(func(t sources.Table) {
			r.gap(sources.GapAlter, t, "REPAIR TABLE")
			r.Effects = append(r.Effects, Effect{Table: t, Refills: true})
		})
	case r.take("OPTIMIZE"):
		r.skipTo("TABLE")
		r.skipTo("TABLES")
		return r.eachTable(r.rebuild)
	case r.take("CREATE"):
		return r.create()
	case r.take("DROP"):
		return r.drop()
	case r.take("RENAME"):
		return r.take("USER") || (r.take("TABLE", "TABLES") && r.rename())
	case r.take("ALTER"):
		return r.alter()
	case r.take("SET"):
		if r.take("STATEMENT") {
			r.Strict = false // which it may have set
			return r.skipTo("FOR") && !r.at("SET") && r.statement()
		}
		return r.take("PASSWORD", "DEFAULT")
	}
	return r.take("SAVEPOINT", "ROLLBACK", "RELEASE", "GRANT", "REVOKE", "FLUSH", "ANALYZE", "INSTALL", "UNINSTALL")
}

func (r *reader) eachTable(visit func(sources.Table)) bool {
	for {
		t, ok := r.table(r.DB)
		visit(t)
		ok = ok && len(r.Effects) <= maxItems
		if !ok || !r.take(",") {
			return ok
		}
	}
}

// programs and inert objects can be created, altered or dropped without a change to rows.
var (
	programs = strings.Fields("VIEW TRIGGER PROCEDURE FUNCTION AGGREGATE DEFINER ALGORITHM SQL PACKAGE")
	inert    = strings.Fields(`USER ROLE EVENT INDEX UNIQUE FULLTEXT SPATIAL VECTOR TABLESPACE UNDO LOGFILE SERVER RESOURCE
		INSTANCE SEQUENCE LIBRARY TEMPORARY`)
)

// rebuild notes that the server may have copied a table, with all its rows.
func (r *reader) rebuild(t sources.Table) { r.Effects = append(r.Effects, Effect{Table: t}) }

func (r *reader) otherObject() bool {
	if index := r.cursor; index.at("INDEX", "UNIQUE", "FULLTEXT", "SPATIAL", "VECTOR") && index.skipTo("ON") {
		t, _ := index.table(r.DB)
		r.rebuild(t)
	}
	r.Reprograms = r.take(programs...)
	return r.Reprograms || r.take(inert...)
}

// create reads the rest of a CREATE. With IF NOT EXISTS, a table of which nothing is known stays unknown.
func (r *reader) create() bool {
	replaces := r.phrase("OR", "REPLACE")
	switch {
	case r.take("DATABASE", "SCHEMA"):
		return !replaces || r.dropDatabase(true, "CREATE OR REPLACE")
	case !r.take("TABLE"):
		r.noteTrigger()
		return r.otherObject()
	}
	optional := r.optional()
	t, ok := r.table(r.DB)
	if replaces && !r.absent(t) {
		r.gap(sources.GapTruncate, t, "CREATE OR REPLACE")
	}
	switch {
	case optional && r.schema[t] != nil:
	case r.holds("SELECT"):
		r.gap(sources.GapStatement, t, "CREATE TABLE ... SELECT was logged as a statement")
		r.schema[t] = nil
		r.Effects = append(r.Effects, Effect{Table: t, Reshapes: true, Refills: true})
	case optional && !r.absent(t):
		r.schema[t] = nil
		r.Effects = append(r.Effects, Effect{Table: t})
	default:
		r.define(t)
		r.Effects = append(r.Effects, Effect{Table: t, Reshapes: true, Empties: true})
	}
	return ok
}

func (r *reader) drop() bool {
	switch {
	case r.take("DATABASE", "SCHEMA"):
		return r.dropDatabase(r.optional(), "DROP DATABASE")
	case r.take("TABLE", "TABLES"):
		optional := r.optional()
		return r.eachTable(func(t sources.Table) { r.remove(t, optional, "DROP TABLE") })
	case r.take("TRIGGER"):
		r.optional()
		trigger, _ := r.table(r.DB)
		r.untrace(trigger)
		r.Reprograms = true
		return true
	}
	return r.otherObject()
}

func (r *reader) dropDatabase(optional bool, reason string) bool {
	name, ok := r.name()
	r.remove(sources.Table{DB: r.fold(name)}, optional, reason)
	return ok
}

// remove follows the drop of a table, or of all that t covers. That is a gap, unless it only makes way for an online copy.
func (r *reader) remove(t sources.Table, optional bool, reason string) {
	if optional && r.absent(t) {
		return
	}
	e := Effect{Table: t, Reshapes: true, Refills: true}
	r.untrace(t)
	if !r.makesWay(t) {
		r.gap(sources.GapTruncate, t, reason)
	}
	for name := range r.schema {
		if e.Covers(name) {
			r.abandon(r.schema[name])
			delete(r.schema, name)
		}
	}
	r.Effects = append(r.Effects, e)
	r.Reprograms = true
}

func (r *reader) rename() bool {
	r.optional()
	for {
		from, ok := r.table(r.DB)
		ok = ok && r.skipTo("TO")
		to, named := r.table(r.DB)
		r.move(from, to)
		ok = ok && named && len(r.Effects) <= maxItems
		if !ok || !r.take(",") {
			return ok
		}
	}
}

// move follows a rename. That is a gap under both names, unless it is part of an online schema change.
func (r *reader) move(from, to sources.Table) {
	def := r.schema[from]
	harmless := r.makesWay(from) || r.cutsOver(def, to)
	if def != nil && def.Copy != nil {
		if !harmless {
			r.abandon(def)
		}
		def = def.plain()
	}
	delete(r.schema, from)
	r.schema[to] = def
	r.Reprograms = true
	r.schema.repoint(from, func(k *ForeignKey) { k.Parent = Name(to) })
	for _, t := range []sources.Table{from, to} {
		if !harmless {
			r.gap(sources.GapRename, t, "RENAME TABLE")
		}
		r.Effects = append(r.Effects, Effect{Table: t, Reshapes: true, Refills: true, Renames: true})
	}
}
