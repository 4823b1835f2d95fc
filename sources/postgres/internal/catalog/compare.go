package catalog

import (
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/invalidator/invalidator/sources"
)

// Rows answers what the catalogues cannot. Where it cannot tell, it gives the answer that means a gap.
type Rows interface {
	// Count returns those that a new member has.
	Count(m Member) Census
	// AnyOlder reports whether m has a row from before the older Catalog. VACUUM FULL keeps the
	// age of rows; TRUNCATE, SET LOGGED and ALTER COLUMN do not.
	AnyOlder(m Member) bool
	// Repacked reports whether m's rows were copied to its new file before that took the place of the old, as pg_repack does it.
	Repacked(m Member) bool
	// Exists reports whether a relation does, under any name.
	Exists(oid uint32) bool
}

// A Finding is a gap that the log does not show, unless the part of it that is yet to be read explains it.
// At most one of the fields that say how is set.
type Finding struct {
	sources.Gap
	// Rewritten is a member with a new file. A TRUNCATE in the log explains that.
	Rewritten *Member
	// Arrived counts the rows of a new member. It is no gap if the log has carried them all.
	Arrived *Census
	// Left is the id of a member that is gone. It is no gap if that was empty.
	Left uint32
}

func (f Finding) dependsOnLog() bool { return f.Rewritten != nil || f.Arrived != nil || f.Left != 0 }

// Compare returns what may have changed rows between two readings without a word in the log.
func Compare(older, newer *Catalog, rows Rows) []Finding {
	c := comparison{older: older, newer: newer, rows: rows}
	for _, t := range newer.Tables {
		c.presentTable(t)
	}
	for _, was := range older.Tables {
		if newer.Table(was.Name) == nil && newer.watches(was.Name) {
			c.missingTable(was)
		}
	}
	return c.found
}

func (c *Catalog) watches(t sources.Table) bool {
	return slices.ContainsFunc(c.Watched, t.Fits)
}

// A comparison gathers the findings between two readings of the catalogues.
type comparison struct {
	older, newer *Catalog
	rows         Rows
	// table is the one that is being compared.
	table sources.Table
	found []Finding
}

// add returns the new finding, for its further fields to be set.
func (c *comparison) add(kind sources.GapKind, reason string) *Finding {
	c.found = append(c.found, Finding{Gap: sources.Gap{Kind: kind, Table: c.table, Reason: reason}})
	return &c.found[len(c.found)-1]
}

func (c *comparison) presentTable(t *Table) {
	c.table = t.Name
	was := c.older.Table(t.Name)
	switch {
	case was == nil && !c.older.watches(t.Name): // its rule is new
	case was == nil:
		c.members(&Table{}, t)
	case was.Root().OID != t.Root().OID:
		c.add(sources.GapRename, "another table has taken the name")
	default:
		c.members(was, t)
		c.columns(was, t)
	}
}

func (c *comparison) missingTable(was *Table) {
	c.table = was.Name
	if c.rows.Exists(was.Root().OID) {
		c.add(sources.GapRename, "the table was renamed, or became a partition")
	} else {
		c.add(sources.GapTruncate, "the table was dropped")
	}
}

// members compares the relations that hold a table's rows: itself, and its partitions and heirs.
func (c *comparison) members(was, t *Table) {
	left := map[uint32]Member{}
	for _, m := range was.Members {
		left[m.OID] = m
	}
	for _, m := range t.Members {
		before, known := left[m.OID]
		delete(left, m.OID)
		switch {
		case m.Omission != "" && c.mayBeWritten(before, m):
			c.add(sources.GapHistory, m.Name.String()+" "+string(m.Omission)+", so the log lacks its changes")
		case m.Kind == View:
		case !known:
			c.newMember(m)
		default:
			c.member(was, t, before, m)
		}
	}
	for _, oid := range slices.Sorted(maps.Keys(left)) {
		if left[oid].Kind != Partitioned { // whose own partitions have left with it
			c.add(sources.GapTruncate, "a partition was detached or dropped").Left = oid
		}
	}
}

// mayBeWritten judges a member with an Omission by the server's statistics.
func (c *comparison) mayBeWritten(before, m Member) bool {
	writes, counted := c.older.Writes[m.OID]
	return m.Omission != before.Omission || m.File != before.File || !counted || writes != c.newer.Writes[m.OID]
}

// newMember is no gap if every row that it has shown has come through the log.
func (c *comparison) newMember(m Member) {
	if m.Kind == Partitioned {
		return
	}
	census := c.rows.Count(m)
	if census.IsUnused() {
		return
	}
	finding := c.add(sources.GapRename, m.Name.String()+" came with rows in it")
	if census.Known && m.SentAs == 0 { // under an ancestor's id, its rows cannot be told from those of other partitions
		finding.Arrived = &census
	}
}

// member compares one that both readings have.
func (c *comparison) member(was, t *Table, before, m Member) {
	name := m.Name.String()
	rootHasNewOwner := m.OID == t.Root().OID && before.Owner != 0 && m.Owner != before.Owner
	for _, column := range slices.Sorted(maps.Keys(m.Expressions)) {
		if id, had := before.Expressions[column]; had && id != m.Expressions[column] {
			c.add(sources.GapAlter, "column "+column+" has a new expression").Column = column
		}
	}
	switch {
	case m.JoinedAtXID != before.JoinedAtXID && !rootHasNewOwner:
		c.add(sources.GapRename, name+" was renamed or detached for a while")
	case m.Kind == Partitioned:
	case m.Entry != before.Entry, m.Omission != before.Omission:
		c.add(sources.GapHistory, "the log may lack changes of "+name+", which was unlogged or whose publication was changed")
	case m.Full != before.Full && m.SentAs != 0: // its old rows were judged by what it is now
		c.add(sources.GapIncomplete, "the replica identity of "+name+" was changed")
	case m.File != before.File:
		c.newFile(was, t, before, m)
	}
}

// newFile decides why all the rows of a member were written anew:
//
//   - VACUUM FULL, CLUSTER, pg_repack and a move to another tablespace change no value.
//   - ALTER TABLE may change those of the columns that it altered.
//   - TRUNCATE is in the log, unless the member's rows come under an ancestor's id.
//   - SET UNLOGGED and SET LOGGED hide all writes between them, unless the member is Listed.
func (c *comparison) newFile(was, t *Table, before, m Member) {
	if c.rows.AnyOlder(m) {
		return
	}
	name := m.Name.String()
	altered, added := alteredColumns(was, t)
	newExpression := c.older.Version > 1 && !maps.Equal(before.Expressions, m.Expressions)
	rewrites := len(altered) > 0 || added || newExpression
	switch {
	case m.SentAs != 0 && rewrites:
		c.add(sources.GapAlter, "ALTER TABLE rewrote "+name).Rewritten = &m
	case rewrites:
		for _, column := range altered {
			finding := c.add(sources.GapAlter, "ALTER TABLE rewrote column "+column+" of "+name)
			finding.Column = column
			finding.Rewritten = &m
		}
	case m.SentAs == 0 && m.Listed: // the log shows a TRUNCATE, and it cannot have been unlogged
	case m.SentAs == 0 && m.Owner == before.Owner && c.rows.Repacked(m):
	default:
		c.add(sources.GapTruncate, "all rows of "+name+" were removed or written anew").Rewritten = &m
	}
}

// alteredColumns names those of t whose definitions have changed, and reports whether any is new.
func alteredColumns(was, t *Table) (altered []string, added bool) {
	for _, now := range t.Columns {
		i := slices.IndexFunc(was.Columns, func(before Column) bool { return before.Number == now.Number })
		if i < 0 {
			added = true
		} else if was.Columns[i].AlteredAtXID != now.AlteredAtXID {
			altered = append(altered, now.Name)
		}
	}
	return altered, added
}

// columns finds those that came, went, changed their names or are spelt in another way.
func (c *comparison) columns(was, t *Table) {
	cameOrWent := func(column, what string) {
		presence := c.add(sources.GapAlter, "column "+column+" "+what)
		presence.Column = column
		presence.Presence = true
		c.add(sources.GapColumns, presence.Reason).Column = column
	}
	for _, before := range was.Columns {
		switch i := slices.IndexFunc(t.Columns, func(now Column) bool { return now.Name == before.Name }); {
		case i < 0:
			cameOrWent(before.Name, "was dropped or renamed")
		case t.Columns[i].Number != before.Number:
			c.add(sources.GapAlter, "another column has taken the name "+before.Name).Column = before.Name
		case c.isRespelt(before, t.Columns[i]):
			c.add(sources.GapAlter, "the values of column "+before.Name+" are spelt in another way").Column = before.Name
		}
	}
	for _, now := range t.Columns {
		if !slices.ContainsFunc(was.Columns, func(before Column) bool { return now.Name == before.Name }) {
			cameOrWent(now.Name, "was added")
		}
	}
}

// isRespelt reports whether the same stored values may now be printed in another way.
func (c *comparison) isRespelt(before, now Column) bool {
	isText := func(column Column) bool {
		return column.Type.Base == pgtype.TextOID || column.Type.Base == pgtype.VarcharOID
	}
	switch {
	case now.Type.Depth != before.Type.Depth:
		return true
	case now.Type.Base != before.Type.Base:
		return !isText(before) || !isText(now)
	case now.Composition != before.Composition && c.older.Version > 1:
		return true
	}
	return slices.ContainsFunc(now.Enums, c.isRelabelled)
}

func (c *comparison) isRelabelled(enum uint32) bool {
	for id, label := range c.older.Labels[enum] {
		if c.newer.Labels[enum][id] != label {
			return true
		}
	}
	return false
}
