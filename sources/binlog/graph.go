package binlog

import (
	"maps"
	"slices"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// A graph is the ways in which a write to one table shows in a watched one.
type graph struct {
	h      *history
	tables map[sources.Table]bool
	// from and into hold the foreign keys that lead to a watched table, by parent and by child.
	from, into map[sources.Table][]*edge
	// merged holds, for a MERGE table, those under it, and the reverse.
	merged map[sources.Table][]sources.Table
	// joining holds the columns that the foreign keys between watched tables use.
	joining map[sources.Table][]string
}

// A wanted is what is asked of a table under one name. Its Fields end with those of linked.
type wanted struct {
	sources.Watch
	linked []string
}

// An edge is a foreign key, with only those of its actions that lead to a watched table.
type edge struct {
	ddl.ForeignKey
	child sources.Table
	def   *ddl.Table // of the child
}

func (h *history) currentGraph() *graph {
	if h.graph != nil {
		return h.graph
	}
	all := &graph{h: h, from: map[sources.Table][]*edge{}, merged: map[sources.Table][]sources.Table{}}
	g := &graph{h: h, tables: h.related(), from: map[sources.Table][]*edge{}, into: map[sources.Table][]*edge{}, merged: all.merged}
	g.joining = map[sources.Table][]string{}
	var edges []*edge
	for _, t := range slices.SortedFunc(maps.Keys(g.tables), compareTables) {
		def := h.def(t)
		if def == nil {
			continue
		}
		for _, member := range def.Union {
			g.merged[t] = append(g.merged[t], sources.Table(member))
			g.merged[sources.Table(member)] = append(g.merged[sources.Table(member)], t)
		}
		for _, k := range def.Keys {
			e := &edge{k, t, def}
			if h.watches(t) && h.watches(e.parent()) {
				g.join(t, k.Columns)
				g.join(e.parent(), k.Refers)
			}
			if k.Acts() {
				edges = append(edges, e)
				all.from[e.parent()] = append(all.from[e.parent()], e)
			}
		}
	}
	for _, e := range edges {
		pruned := *e
		if !all.leadsToWatched(e, e.OnDelete, true) {
			pruned.OnDelete = ""
		}
		if !all.leadsToWatched(e, e.OnUpdate, false) {
			pruned.OnUpdate = ""
		}
		if pruned.OnDelete != "" || pruned.OnUpdate != "" {
			g.from[e.parent()], g.into[e.child] = append(g.from[e.parent()], &pruned), append(g.into[e.child], &pruned)
		}
	}
	h.graph = g
	return g
}

func (g *graph) join(t sources.Table, columns []string) {
	for _, name := range columns {
		if !ddl.Has(g.joining[t], name) {
			g.joining[t] = append(g.joining[t], name)
		}
	}
}

func (e *edge) parent() sources.Table { return sources.Table(e.Parent) }

// action returns what e does when a parent is deleted, or else has some columns changed.
func (e *edge) action(deleted bool, changed []string) ddl.Action {
	switch {
	case deleted:
		return e.OnDelete
	case overlap(e.Refers, changed):
		return e.OnUpdate
	}
	return ""
}

func (g *graph) leadsToWatched(first *edge, action ddl.Action, deleted bool) bool {
	type move struct {
		*edge
		deletes bool
	}
	moves := []move{{first, deleted && action == ddl.Cascade}}
	for i := 0; action != "" && i < len(moves); i++ {
		m := moves[i]
		if len(g.names(m.child)) > 0 {
			return true
		}
		for _, e := range g.from[m.child] {
			does := e.action(m.deletes, m.Columns)
			if next := (move{e, m.deletes && does == ddl.Cascade}); does != "" && !slices.Contains(moves, next) {
				moves = append(moves, next)
			}
		}
	}
	return false
}

// downstream lists t and the tables that a write to it may cascade into.
func (g *graph) downstream(t sources.Table) []sources.Table {
	reached := []sources.Table{t}
	for i := 0; i < len(reached); i++ {
		for _, e := range g.from[reached[i]] {
			if !slices.Contains(reached, e.child) {
				reached = append(reached, e.child)
			}
		}
	}
	return reached
}

// names lists the watched tables in which the rows of t show, as the watches spell them.
func (g *graph) names(t sources.Table) []sources.Table {
	names := g.h.spellings(t)
	for _, other := range g.merged[t] {
		names = append(names, g.h.spellings(other)...)
	}
	return names
}

// watches returns what is asked of t under each of its names.
func (g *graph) watches(t sources.Table) (all []wanted) {
	for _, name := range g.names(t) {
		w, _ := g.h.src.opts.Watches.For(name)
		var linked []string
		if w.Joined {
			linked = g.joining[t]
			w.Fields = append(w.Fields, linked...)
		}
		all = append(all, wanted{w, linked})
	}
	return all
}

// columns lists what cascades need of the rows of t.
func (g *graph) columns(t sources.Table) (columns []string) {
	add := func(names []string) {
		for _, name := range names {
			if !ddl.Has(columns, name) {
				columns = append(columns, name)
			}
		}
	}
	for _, e := range g.into[t] {
		add(e.def.Primary)
		add(e.Columns)
	}
	for _, e := range g.from[t] {
		add(e.Refers)
	}
	for _, w := range g.watches(t) {
		for _, f := range w.Fields {
			if len(g.into[t]) > 0 && !slices.Contains(columns, f) { // case counts in a path
				columns = append(columns, f)
			}
		}
	}
	return columns
}

// tangled reports whether the order in which the server follows the keys of t can matter.
func (g *graph) tangled(t sources.Table) bool {
	for _, e := range g.into[t] {
		shares := func(o *edge) bool { return o != e && overlap(o.Columns, e.Columns) }
		feeds := func(o *edge) bool { return overlap(o.Refers, e.Columns) }
		if len(g.into[t]) > 1 && (slices.ContainsFunc(g.into[t], shares) || slices.ContainsFunc(g.from[t], feeds)) {
			return true
		}
	}
	return false
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return ddl.Has(b, name) })
}
