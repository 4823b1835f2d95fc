package keymap

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/sources"
)

// A hop is one table of a dependency: the table itself, or one that it goes through.
type hop struct {
	Link
	owner *rule
	// toward is the next hop on the way to the owner's table, or nil if that is next.
	toward *hop
	// watcher is a rule without keys, which says what to read of the table and which updates count.
	watcher *rule

	maxRows int
	timeout time.Duration
}

// near returns the table toward an own table.
func (h *hop) near(own *bound) sources.Table {
	if h.toward == nil {
		return own.table
	}
	return own.spell(h.toward.Table)
}

// owners returns the rule's tables whose rows may be joined to those of t. As in a
// gap, an empty part of t stands for every name.
func (h *hop) owners(schema sources.Schema, t sources.Table) (owners []*bound) {
	r := h.owner
	seen := map[sources.Table]bool{}
	for _, pattern := range r.Tables {
		if h.Table.DB == sameDB && t.DB != "" {
			if !(sources.Table{DB: t.DB}).Fits(pattern) {
				continue
			}
			pattern.DB = t.DB
		}
		for _, table := range schema.Tables(pattern) {
			if own, ok := r.bind(table, r.fields[:r.used]); ok && !seen[table] && t.Fits(own.spell(h.Table)) {
				seen[table] = true
				owners = append(owners, own)
			}
		}
	}
	return owners
}

// A pairing says that far columns of a hop's table equal near ones of the table toward the owner.
type pairing struct{ far, near []string }

func (p pairing) equal(o pairing) bool {
	return slices.EqualFunc(p.far, o.far, strings.EqualFold) && slices.EqualFunc(p.near, o.near, strings.EqualFold)
}

// String returns p as the setting match.
func (p pairing) String() string {
	pairs := make([]string, len(p.far))
	for i := range pairs {
		pairs[i] = p.far[i] + ": " + p.near[i]
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}

var errNoForeignKey = errors.New("no foreign key")

// pairings returns how the hop's table far is joined to near. There are two where a
// table refers to itself, since that goes either way.
func (h *hop) pairings(schema sources.Schema, far, near sources.Table) ([]pairing, error) {
	if len(h.Match) > 0 {
		p := pairing{far: h.watcher.fields[:len(h.Match)]}
		for _, column := range p.far {
			p.near = append(p.near, h.Match[column])
		}
		return []pairing{p}, nil
	}
	if far == near && h.parent() != "" { // the tree starts at the very row
		key, err := primaryKey(schema, far)
		return []pairing{{far: []string{key}, near: []string{key}}}, err
	}
	var found []pairing
	add := func(p pairing) {
		if !slices.ContainsFunc(found, p.equal) {
			found = append(found, p)
		}
	}
	for _, k := range schema.ForeignKeys(far) {
		if k.Parent == near {
			add(pairing{far: k.Columns, near: k.Refers})
		}
	}
	for _, k := range schema.ForeignKeys(near) {
		if k.Parent == far {
			add(pairing{far: k.Refers, near: k.Columns})
		}
	}
	switch {
	case len(found) == 0:
		return nil, fmt.Errorf("%w joins %s and %s", errNoForeignKey, far, near)
	case len(found) == 1, len(found) == 2 && far == near:
		return found, nil
	}
	var choices []string
	for _, p := range found {
		choices = append(choices, p.String())
	}
	return nil, fmt.Errorf("several foreign keys join %s and %s: %s", far, near, strings.Join(choices, " and "))
}

func primaryKey(schema sources.Schema, t sources.Table) (string, error) {
	if key := schema.PrimaryKey(t); key != "" {
		return key, nil
	}
	return "", fmt.Errorf("%s has no primary key of one column, which a tree needs", t)
}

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
	// mayNeedNoQuery says that named is set. It is empty if the keys need no field at all.
	mayNeedNoQuery bool
}

type namedField struct {
	place int
	exact []sources.Kind
}

// ownRow returns the row that matched values stand for, if no query is needed to spell it.
func (s *step) ownRow(values, row []sources.Value) ([]sources.Value, bool) {
	for _, f := range s.named {
		if !slices.Contains(f.exact, values[f.place].Kind) {
			return row, false
		}
		row = append(row, values[f.place])
	}
	return row, s.mayNeedNoQuery
}

// routes returns those from t, a table of the hop.
func (h *hop) routes(schema sources.Schema, t sources.Table) (routes []route) {
	for _, own := range h.owners(schema, t) {
		found, err := h.routesTo(schema, own, t)
		if err != nil {
			found = []route{{own: own, broken: err}}
		}
		// Of the shards of a table, a foreign key leads to one.
		isOtherShard := errors.Is(err, errNoForeignKey) && h.Table.IsGlob() && h.joinsAnother(schema, t)
		if !isOtherShard {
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

// routesTo returns each way from a changed row of the table far to the rule's own rows, as a chain of queries.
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
				s.named, s.mayNeedNoQuery = namedBy(schema, own, p.near)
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

// throughTree adds to the routes from a row of t those from each row whose value shows it.
//
// Queries see today's tree, in which the row may have moved again. So the way up starts at the old parent
// and at the new one, not at the row. Whatever else has moved meanwhile is a change of its own.
func (h *hop) throughTree(schema sources.Schema, t sources.Table, direct []route) ([]route, error) {
	key, err := primaryKey(schema, t)
	if err != nil {
		return nil, err
	}
	leads, matches := key, h.parent() // an ancestor shows in the values of the rows below it
	if h.Descendants != "" {
		leads, matches = matches, leads
	}
	routes := direct
	for _, r := range direct {
		s := &step{hop: h, own: r.own, next: r.first, walks: true, group: "tree " + strings.Join(r.from, ",") + r.first.group}
		s.query = sources.Query{
			Table:   t,
			Match:   []string{matches},
			Fields:  append([]string{leads}, r.from...),
			From:    t,
			Origins: []string{leads},
			Limit:   h.maxRows + 1,
		}
		routes = append(routes, route{own: r.own, from: []string{leads}, first: s})
	}
	return routes, nil
}
