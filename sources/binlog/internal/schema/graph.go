package schema

import (
	"maps"
	"slices"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// A Graph is the ways in which a write to one table shows in a watched one. It never changes.
type Graph struct {
	// From and Into hold the foreign keys that lead to a watched table, by parent and by child.
	From, Into map[sources.Table][]*Edge

	scope Scope
	// tables are those that foreign keys or merges relate to a watched one.
	tables map[sources.Table]bool
	// merged holds, for a MERGE table, those under it, and the reverse.
	merged map[sources.Table][]sources.Table
	// joining holds the columns that the foreign keys between watched tables use.
	joining map[sources.Table][]string
	// definition is the History's.
	definition func(sources.Table) *ddl.Table
}

// Wanted is what is asked of a table under one name.
type Wanted struct {
	sources.Watch
	// Linked are the columns of foreign keys with which its Fields end.
	Linked []string
}

// An Edge is a foreign key, with only those of its actions that matter to a watched table.
type Edge struct {
	ddl.ForeignKey
	Child               sources.Table
	ChildDef, ParentDef *ddl.Table
}

// Graph returns the same one for as long as no definition changes.
func (h *History) Graph() *Graph {
	if h.graph != nil {
		return h.graph
	}
	g := &Graph{
		From:       map[sources.Table][]*Edge{},
		Into:       map[sources.Table][]*Edge{},
		scope:      h.scope,
		tables:     h.related(),
		merged:     map[sources.Table][]sources.Table{},
		joining:    map[sources.Table][]string{},
		definition: h.Definition,
	}
	var acting []*Edge
	for _, t := range slices.SortedFunc(maps.Keys(g.tables), sources.Table.Compare) {
		acting = append(acting, g.add(t)...)
	}

	// Which edges matter is judged on a graph that has them all.
	whole := *g
	whole.From = map[sources.Table][]*Edge{}
	for _, e := range acting {
		whole.From[e.ParentTable()] = append(whole.From[e.ParentTable()], e)
	}
	for _, e := range whole.prune(acting) {
		g.From[e.ParentTable()] = append(g.From[e.ParentTable()], e)
		g.Into[e.Child] = append(g.Into[e.Child], e)
	}
	h.graph = g
	return g
}

// add notes what a table merges and joins. It returns those of its foreign keys by which a parent can change its rows.
func (g *Graph) add(t sources.Table) (acting []*Edge) {
	def := g.definition(t)
	if def == nil {
		return nil
	}
	for _, name := range def.Union {
		member := sources.Table(name)
		g.merged[t] = append(g.merged[t], member)
		g.merged[member] = append(g.merged[member], t)
	}
	for _, k := range def.Keys {
		e := &Edge{ForeignKey: k, Child: t, ChildDef: def, ParentDef: g.definition(sources.Table(k.Parent))}
		if parent := g.scope.joined(k); g.scope.covers(t) && g.scope.covers(parent) {
			g.join(t, k.Columns)
			g.join(parent, k.Refers)
		}
		if k.Acts() {
			acting = append(acting, e)
		}
	}
	return acting
}

// prune returns the edges with just their actions that matter: those that lead to a watched
// table, and those that change a column by which the rows of another such action are found.
func (g *Graph) prune(edges []*Edge) (kept []*Edge) {
	foundBy := map[sources.Table][]string{}
	for before := -1; len(kept) > before; { // each round may show that more edges matter
		before = len(kept)
		kept = nil
		for _, e := range edges {
			if g.matters(e, e.OnDelete, true, foundBy) || g.matters(e, e.OnUpdate, false, foundBy) {
				kept = append(kept, e)
				foundBy[e.Child] = slices.Concat(foundBy[e.Child], e.Columns, e.ChildDef.Primary)
			}
		}
	}
	for i, e := range kept {
		pruned := *e
		if !g.matters(e, e.OnDelete, true, foundBy) {
			pruned.OnDelete = ""
		}
		if !g.matters(e, e.OnUpdate, false, foundBy) {
			pruned.OnUpdate = ""
		}
		kept[i] = &pruned
	}
	return kept
}

func (g *Graph) join(t sources.Table, columns []string) {
	for _, name := range columns {
		if !ddl.Has(g.joining[t], name) {
			g.joining[t] = append(g.joining[t], name)
		}
	}
}

// ParentTable returns the table that e refers to.
func (e *Edge) ParentTable() sources.Table { return sources.Table(e.Parent) }

// Action returns what e does when a parent is deleted, or else has some columns changed.
func (e *Edge) Action(deleted bool, changed []string) ddl.Action {
	switch {
	case deleted:
		return e.OnDelete
	case overlap(e.Refers, changed):
		return e.OnUpdate
	}
	return ""
}

// matters reports whether an action of an edge leads, in any number of moves, to a watched table, or changes one of the columns
// by which the rows of some table are found. Deleted says that it is the action on a delete.
func (g *Graph) matters(first *Edge, action ddl.Action, deleted bool, foundBy map[sources.Table][]string) bool {
	type move struct {
		*Edge
		deletes bool
	}
	moves := []move{{first, deleted && action == ddl.Cascade}}
	for i := 0; action != "" && i < len(moves); i++ {
		m := moves[i]
		changesJoinedColumn := !m.deletes && overlap(m.Columns, foundBy[m.Child])
		if len(g.Names(m.Child)) > 0 || changesJoinedColumn {
			return true
		}
		for _, e := range g.From[m.Child] {
			does := e.Action(m.deletes, m.Columns)
			next := move{e, m.deletes && does == ddl.Cascade}
			if does != "" && !slices.Contains(moves, next) {
				moves = append(moves, next)
			}
		}
	}
	return false
}

// Downstream lists t and the tables that a write to it may cascade into.
func (g *Graph) Downstream(t sources.Table) []sources.Table {
	reached := []sources.Table{t}
	for i := 0; i < len(reached); i++ {
		for _, e := range g.From[reached[i]] {
			if !slices.Contains(reached, e.Child) {
				reached = append(reached, e.Child)
			}
		}
	}
	return reached
}

// Names lists the watched tables in which the rows of t show, as the watches spell them.
func (g *Graph) Names(t sources.Table) []sources.Table {
	names := g.scope.spellings(t)
	for _, other := range g.merged[t] {
		names = append(names, g.scope.spellings(other)...)
	}
	return names
}

// Spell returns gaps under each watched name of their tables, and drops those that have none.
func (g *Graph) Spell(gaps ...sources.Gap) (spelt []sources.Gap) {
	for _, gap := range gaps {
		for _, name := range g.Names(gap.Table) {
			gap.Table = name
			spelt = append(spelt, gap)
		}
	}
	return spelt
}

// CascadeGaps returns a gap for t and for all that it may have cascaded into.
func (g *Graph) CascadeGaps(t sources.Table, reason string) (gaps []sources.Gap) {
	for _, reached := range g.Downstream(t) {
		gaps = append(gaps, sources.Gap{Kind: sources.GapCascade, Table: reached, Reason: reason})
	}
	return gaps
}

// StatementGaps returns the gaps for unknown writes somewhere in t, and for where those can lead.
func (g *Graph) StatementGaps(t sources.Table, reason string) []sources.Gap {
	gaps := []sources.Gap{{Kind: sources.GapStatement, Table: t, Reason: reason}}
	for within := range g.tables {
		if !t.Covers(within) {
			continue
		}
		for _, reached := range slices.Concat(g.Downstream(within), g.merged[within]) {
			if !t.Covers(reached) {
				gaps = append(gaps, sources.Gap{Kind: sources.GapStatement, Table: reached, Reason: reason})
			}
		}
	}
	return gaps
}

// Concerns reports whether a write somewhere in t can show in a watched table.
func (g *Graph) Concerns(t sources.Table) bool {
	for needed := range g.tables {
		if t.Covers(needed) {
			return true
		}
	}
	return len(g.scope.spellings(t)) > 0
}

// Watches returns what is asked of t under each of its names.
func (g *Graph) Watches(t sources.Table) (all []Wanted) {
	for _, name := range g.Names(t) {
		w, _ := g.scope.Watches.For(name)
		var linked []string
		if w.InJoin {
			linked = g.joining[t]
			if key := g.primaryKey(t); key != "" && !ddl.Has(linked, key) {
				linked = append(slices.Clip(linked), key)
			}
			w.Fields = append(w.Fields, linked...)
		}
		all = append(all, Wanted{w, linked})
	}
	return all
}

func (g *Graph) primaryKey(t sources.Table) string {
	if def := g.definition(t); def != nil && len(def.Primary) == 1 {
		return def.Primary[0]
	}
	return ""
}

// Columns lists what cascades need of the rows of t.
func (g *Graph) Columns(t sources.Table) (columns []string) {
	add := func(names []string) {
		for _, name := range names {
			if !ddl.Has(columns, name) {
				columns = append(columns, name)
			}
		}
	}
	for _, e := range g.Into[t] {
		add(e.ChildDef.Primary)
		add(e.Columns)
	}
	for _, e := range g.From[t] {
		add(e.Refers)
	}
	for _, w := range g.Watches(t) {
		for _, f := range w.Fields {
			if len(g.Into[t]) > 0 && !slices.Contains(columns, f) { // case counts in a path
				columns = append(columns, f)
			}
		}
	}
	return columns
}

// Tangled reports whether the order in which the server follows the foreign keys of t can matter. It can if t has several,
// and one of them changes a column that another uses, or that t's own children refer to.
func (g *Graph) Tangled(t sources.Table) bool {
	for _, e := range g.Into[t] {
		shares := func(o *Edge) bool { return o != e && overlap(o.Columns, e.Columns) }
		feeds := func(o *Edge) bool { return overlap(o.Refers, e.Columns) }
		if len(g.Into[t]) > 1 && (slices.ContainsFunc(g.Into[t], shares) || slices.ContainsFunc(g.From[t], feeds)) {
			return true
		}
	}
	return false
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return ddl.Has(b, name) })
}
