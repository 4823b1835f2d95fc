package ddl

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// Define reads what SHOW CREATE TABLE printed. It returns nil for anything else.
func Define(text string, t sources.Table, c Context) *Table {
	c.DB = t.DB
	c.Mode.ANSIQuotes = true // the server's strings are in single quotes
	s := Schema{}
	s.Apply(text, c)
	return s[sources.Table{DB: c.fold(t.DB), Name: c.fold(t.Name)}]
}

// define reads what follows the name in CREATE TABLE.
func (r *reader) define(t sources.Table) {
	if !r.take("LIKE") && !r.phrase("(", "LIKE") {
		r.schema[t] = r.definition(t)
		return
	}
	model, _ := r.table(r.DB)
	def := r.schema[model].plain()
	if def != nil {
		def.Keys = nil
	}
	r.schema[t] = def
	r.noteGhost(t, model)
}

// definition reads the columns, keys and options of a new table, or returns nil.
func (r *reader) definition(t sources.Table) *Table {
	body, ok := r.group()
	def := &Table{}
	for _, item := range body.list() {
		if !item.constraint(t, def) {
			d, understood := item.column(t)
			ok = ok && understood
			def.Columns = append(def.Columns, d.Column)
			def.adopt(d)
		}
	}
	for len(r.rest) > 0 && !r.at("PARTITION") {
		if !r.option(t, def) {
			r.skip()
		}
	}
	if !ok || len(def.Columns)+len(def.Keys) > maxItems || !def.keysAreWhole() {
		return nil
	}
	def.complete()
	return def
}

// adopt takes over what a column says of its table.
func (t *Table) adopt(d declaration) {
	t.Keys = append(t.Keys, d.keys...)
	t.Versioned = t.Versioned || d.versioned
	if d.primary {
		t.Primary = []string{d.Name}
	}
}

// keysAreWhole is false if a foreign key leaves the parent's columns to the server.
func (t *Table) keysAreWhole() bool {
	return !slices.ContainsFunc(t.Keys, func(k ForeignKey) bool { return len(k.Columns) != len(k.Refers) })
}

var indexes = []string{"INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "CHECK"}

// constraint reads a key or a check into def, and reports whether it was one.
func (r *cursor) constraint(t sources.Table, def *Table) bool {
	var name string
	if r.take("CONSTRAINT") {
		r.optional()
		if !r.at("PRIMARY", "FOREIGN", "UNIQUE", "CHECK") {
			name, _ = r.name()
		}
	}
	columns := func() []string {
		for len(r.rest) > 0 && !r.at("(") {
			r.next()
		}
		return r.names()
	}
	switch {
	case r.take("PRIMARY"):
		def.Primary = columns()
	case r.take("FOREIGN"):
		k := ForeignKey{Name: name, Columns: columns()}
		r.take("REFERENCES")
		def.Keys = append(def.Keys, r.references(t, k))
	default:
		return r.take(indexes...) || r.phrase("PERIOD", "FOR") || r.phrase("VECTOR", "INDEX") || r.phrase("VECTOR", "KEY")
	}
	return true
}

// storage options change how a table is kept, not what it holds.
var storage = strings.Fields(`ALGORITHM LOCK COMMENT AUTO_INCREMENT ROW_FORMAT KEY_BLOCK_SIZE COMPRESSION ENCRYPTION
	STATS_PERSISTENT STATS_AUTO_RECALC STATS_SAMPLE_PAGES PACK_KEYS CHECKSUM TABLE_CHECKSUM DELAY_KEY_WRITE AVG_ROW_LENGTH
	MAX_ROWS MIN_ROWS TABLESPACE STORAGE AUTOEXTEND_SIZE INSERT_METHOD ENGINE_ATTRIBUTE SECONDARY_ENGINE SECONDARY_ENGINE_ATTRIBUTE
	PAGE_CHECKSUM PAGE_COMPRESSED PAGE_COMPRESSION_LEVEL TRANSACTIONAL ENCRYPTED ENCRYPTION_KEY_ID`)

// option reads an option of table t into def, and reports whether it was one.
func (r *cursor) option(t sources.Table, def *Table) bool {
	switch {
	case r.take("FORCE", "DEFAULT"), r.charset(&def.Charset):
	case r.phrase("WITH", "SYSTEM", "VERSIONING"):
		def.Versioned = true
	case r.take("ENGINE"):
		r.take("=")
		def.Engine = r.next()
	case r.take("UNION"):
		r.take("=")
		members, _ := r.group()
		def.Union = nil
		for _, m := range members.list() {
			member, _ := m.table(t.DB)
			def.Union = append(def.Union, Name(member))
		}
	case r.take(storage...):
		r.take("=")
		r.next()
	default:
		return false
	}
	return true
}
