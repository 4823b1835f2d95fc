package catalog

import (
	"slices"

	"github.com/invalidator/invalidator/sources"
)

// Rows answers what the catalogues cannot. Where it cannot tell, it gives the answer that means a gap.
type Rows interface {
	// AllNewer reports whether every row of m was written after it joined its table.
	AllNewer(m Member) bool
	// AnyOlder reports whether m has a row from before the older Catalog. VACUUM FULL keeps the
	// age of rows; TRUNCATE, SET LOGGED and ALTER COLUMN do not.
	AnyOlder(m Member) bool
	// Exists reports whether a relation does, under any name.
	Exists(oid uint32) bool
}

// A Finding is a gap that the log does not show.
type Finding struct {
	sources.Gap
	// Rewritten is the member whose new file is the cause, if one is. A TRUNCATE that is yet to be read may explain that.
	Rewritten *Member
}

// Compare returns what may have changed rows between two readings without a word in the log.
// The older lacks Writes if it has been stored.
func Compare(older, newer Reading, rows Rows) []Finding {
	c := comparison{older: older, newer: newer, rows: rows}
	for _, t := range newer.Tables {
		c.table = t.Name
		switch was := older.Table(t.Name); {
		case was == nil && !older.watches(t.Name): // its rule is new
		case was == nil:
			c.members(&Table{}, t)
		case was.Root().OID != t.Root().OID:
			c.add(sources.GapRename, "another table has taken the name")
		default:
			c.members(was, t)
			c.columns(was, t)
		}
	}
	for _, was := range older.Tables {
		switch c.table = was.Name; {
		case newer.Table(was.Name) != nil, !newer.watches(was.Name):
		case rows.Exists(was.Root().OID):
			c.add(sources.GapRename, "the table was renamed, or became a partition")
		default:
			c.add(sources.GapTruncate, "the table was dropped")
		}
	}
	return c.found
}

func (c *Catalog) watches(t sources.Table) bool {
	return slices.ContainsFunc(c.Watched, func(w sources.Table) bool { return sources.Watch{Table: w}.Matches(t) })
}

type comparison struct {
	older, newer Reading
	rows         Rows
	// table is the one that is being compared.
	table sources.Table
	found []Finding
}

func (c *comparison) add(kind sources.GapKind, reason string) *Finding {
	c.found = append(c.found, Finding{Gap: sources.Gap{Kind: kind, Table: c.table, Reason: reason}})
	return &c.found[len(c.found)-1]
}

func (c *comparison) members(was, t *Table) {
	left := map[uint32]Member{}
	for _, m := range was.Members {
		left[m.OID] = m
	}
	for _, m := range t.Members {
		before, known := left[m.OID]
		delete(left, m.OID)
		writes, counted := c.older.Writes[m.OID]
		switch name := m.Name.String(); {
		case m.Blind != "" && (m.Blind != before.Blind || m.File != before.File || !counted || writes != c.newer.Writes[m.OID]):
			c.add(sources.GapHistory, name+" "+string(m.Blind)+", so the log lacks its changes")
		case m.Kind == View:
		case !known:
			c.newMember(m)
		case m.Joined != before.Joined:
			c.add(sources.GapRename, name+" was renamed or detached for a while")
		case m.Entry != before.Entry, m.Blind != before.Blind:
			c.add(sources.GapHistory, "the log may lack changes of "+name+", which was unlogged or whose publication was changed")
		case m.Full != before.Full && c.newer.Publication.ViaRoot && len(t.Members) > 1: // its old rows were judged by what it is now
			c.add(sources.GapIncomplete, "the replica identity of "+name+" was changed")
		case m.File == before.File || c.rows.AnyOlder(m):
		case slices.Equal(alterations(was), alterations(t)):
			c.add(sources.GapTruncate, "all rows of "+name+" were removed or written anew").Rewritten = &m
		default:
			c.add(sources.GapAlter, "ALTER TABLE rewrote "+name).Rewritten = &m
		}
	}
	if len(left) > 0 {
		c.add(sources.GapTruncate, "a partition was detached or dropped")
	}
}

func alterations(t *Table) (all []uint32) {
	for _, c := range t.Columns {
		all = append(all, c.Altered)
	}
	return all
}

// newMember is no gap if every row that it has shown has come through the log.
func (c *comparison) newMember(m Member) {
	switch {
	case m.Entered != m.Born && !slices.Contains(c.older.Publication.Entries, m.Entry):
		c.add(sources.GapHistory, m.Name.String()+" was published only after it was made")
	case !c.rows.AllNewer(m):
		c.add(sources.GapRename, m.Name.String()+" came with rows in it")
	}
}

func (c *comparison) columns(was, t *Table) {
	cameOrWent := func(column, what string) {
		presence := c.add(sources.GapAlter, "column "+column+" "+what)
		presence.Column, presence.Presence = column, true
		c.add(sources.GapColumns, presence.Reason).Column = column
	}
	for _, before := range was.Columns {
		switch i := slices.IndexFunc(t.Columns, func(now Column) bool { return now.Name == before.Name }); {
		case i < 0:
			cameOrWent(before.Name, "was dropped or renamed")
		case t.Columns[i].Number != before.Number:
			c.add(sources.GapAlter, "another column has taken the name "+before.Name).Column = before.Name
		case t.Columns[i].Type.Kind() != before.Type.Kind(), c.relabelled(before.Type.Base):
			c.add(sources.GapAlter, "the values of column "+before.Name+" are spelt in another way").Column = before.Name
		}
	}
	for _, now := range t.Columns {
		if !slices.ContainsFunc(was.Columns, func(before Column) bool { return now.Name == before.Name }) {
			cameOrWent(now.Name, "was added")
		}
	}
}

func (c *comparison) relabelled(enum uint32) bool {
	for id, label := range c.older.Labels[enum] {
		if c.newer.Labels[enum][id] != label {
			return true
		}
	}
	return false
}
