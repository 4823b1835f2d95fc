package keymap

import (
	"errors"
	"fmt"
	"slices"

	"github.com/invalidator/invalidator/sources"
)

// A route leads from the rows of one joined table to those of one of the rule's own.
type route struct {
	own *bound
	// from are the columns of a changed row that the first step matches.
	from  []string
	first *step
	// broken says why there is no way.
	broken error
}

// A step is one query on a route. Its rows are what the next one matches or, after the last, own rows.
type step struct {
	*hop
	own   *bound
	query sources.Query
	group string
	next  *step
	// walks is as in a Join. The next step takes a row without its first field.
	walks bool
	// named is set on a last step whose matched columns are all that the keys need. It
	// gives the place among them of each used field, and the kinds that need no query.
	named []namedField
	// unasked says that named is set, which it may be with no fields.
	unasked bool
}

type namedField struct {
	place int
	exact []sources.Kind
}

// routes returns those from t, a table of the hop.
func (h *hop) routes(schema sources.Schema, t sources.Table) (routes []route) {
	for _, own := range h.owners(schema, t) {
		found, err := h.routesTo(schema, own, t)
		if err != nil {
			found = []route{{own: own, broken: err}}
		}
		// Of the shards of a table, a foreign key leads to one.
		if !errors.Is(err, errNoForeignKey) || !isGlob(h.Table) || !h.joinsAnother(schema, t) {
			routes = append(routes, found...)
		}
	}
	return routes
}

// joinsAnother reports whether t has a route to any own table.
func (h *hop) joinsAnother(schema sources.Schema, t sources.Table) bool {
	return slices.ContainsFunc(h.owners(schema, t), func(own *bound) bool {
		_, err := h.pairings(schema, t, h.near(own))
		return err == nil
	})
}

func (h *hop) routesTo(schema sources.Schema, own *bound, far sources.Table) (routes []route, err error) {
	near := h.near(own)
	if len(schema.Tables(near)) == 0 { // so nothing is joined yet
		return nil, nil
	}
	pairings, err := h.pairings(schema, far, near)
	if err != nil {
		return nil, err
	}
	onward := []route{{from: own.fields[:own.used]}}
	if h.toward != nil {
		onward, err = h.toward.routesTo(schema, own, near)
	}
	for _, p := range pairings {
		for _, rest := range onward {
			query := sources.Query{Table: near, Match: p.near, Fields: rest.from, From: far, Origins: p.far, Limit: h.maxRows + 1}
			s := &step{hop: h, own: own, next: rest.first, query: query}
			s.group = fmt.Sprintf("%p %s %q %q", h, own.table, p.near, rest.from)
			if s.next == nil {
				s.named, s.unasked = namedBy(schema, own, p.near)
			} else {
				s.group += s.next.group
			}
			routes = append(routes, route{own: own, from: p.far, first: s})
		}
	}
	if h.parent() != "" && err == nil {
		return h.throughTree(schema, far, routes)
	}
	return routes, err
}

// namedBy reports whether some columns of an own row are all that its keys need.
func namedBy(schema sources.Schema, own *bound, columns []string) (named []namedField, ok bool) {
	for _, field := range own.fields[:own.used] {
		place := slices.IndexFunc(columns, func(c string) bool { return own.sameName(c, field) })
		if place < 0 {
			return nil, false
		}
		named = append(named, namedField{place, schema.ExactKinds(own.table, field)})
	}
	return named, true
}

// ownRow returns the row that matched values stand for, if no query is needed to spell it.
func (s *step) ownRow(values, row []sources.Value) ([]sources.Value, bool) {
	for _, f := range s.named {
		if !slices.Contains(f.exact, values[f.place].Kind) {
			return row, false
		}
		row = append(row, values[f.place])
	}
	return row, s.unasked
}

// ownColumns returns those by which the rows of an own table are joined.
func (b *bound) ownColumns(schema sources.Schema) (columns []string) {
	for _, h := range b.hops {
		if h.toward != nil {
			continue
		}
		for _, ours := range h.Match {
			columns = append(columns, ours)
		}
		for _, far := range schema.Tables(b.spell(h.Table)) {
			pairings, _ := h.pairings(schema, far, b.table) // without one, the other table's changes are gaps
			for _, p := range pairings {
				columns = append(columns, p.near...)
			}
		}
	}
	return columns
}
