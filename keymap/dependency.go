package keymap

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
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

func (r *rule) compileDependency(d Dependency, fault func(setting string, err error)) {
	if d.MaxRows <= 0 || d.Timeout <= 0 {
		fault("", errors.New("max_rows and timeout must be above 0"))
		return
	}
	var toward *hop
	before := sources.Table{DB: sameDB, Name: "{$table}"}
	for i, link := range append(slices.Clip(d.Through), d.Link) {
		last := i == len(d.Through)
		if link.Table.Name == "" && link.parent() != "" {
			link.Table = before
		}
		link.Table.DB = cmp.Or(link.Table.DB, sameDB)
		again := link.Table == before && link.parent() != ""
		before = link.Table
		if err := r.checkLink(link, last, again); err != nil {
			setting := fmt.Sprintf(".through[%d]", i)
			if last {
				setting = ""
			}
			fault(setting, err)
			return
		}
		watcher := &rule{Rule: Rule{Name: r.Name, Tables: r.patterns(link.Table)}, opts: r.opts, fields: slices.Sorted(maps.Keys(link.Match))}
		if link.parent() != "" {
			watcher.fieldIndex(link.parent())
			if !r.opts.Columns {
				watcher.fieldIndex("_id")
			}
		}
		watcher.OnlyChanged = link.Counts
		if last {
			watcher.OnlyChanged, watcher.IgnoreChanged = d.OnlyChanged, d.IgnoreChanged
		}
		watcher.endFields()
		toward = &hop{Link: link, owner: r, toward: toward, watcher: watcher, maxRows: d.MaxRows, timeout: d.Timeout}
		r.hops = append(r.hops, toward)
	}
}

// checkLink is told whether the link is a tree over the table before it.
func (r *rule) checkLink(link Link, last, again bool) error {
	switch parent := link.parent(); {
	case link.Ancestors != "" && link.Descendants != "":
		return errors.New("give either ancestors or descendants; for both, write two entries")
	case strings.ContainsAny(parent, "{}$") || r.opts.Columns && strings.Contains(parent, "."):
		return errors.New("a tree takes the bare name of the column that refers to the parent, as in ancestors: parent_id")
	case len(link.Match) == 0 && !r.opts.Columns && !again:
		return errors.New("collections have no foreign keys, so it needs match: {its_field: our_field}")
	}
	for its, ours := range link.Match {
		switch {
		case its == "" || ours == "" || its[0] == '$' || ours[0] == '$' || strings.ContainsAny(its+ours, "{}"):
			return errors.New("match takes bare names, as in {goods_id: id}: first its column, then ours")
		case r.opts.Columns && (strings.Contains(ours, ".") || !last && strings.Contains(its, ".")):
			return errors.New("match takes whole columns, with no table before them and no JSON path")
		}
	}
	return r.checkName(link.Table, last && link.parent() == "")
}

// A pairing says that far columns of a hop's table equal near ones of the table toward the owner.
type pairing struct{ far, near []string }

func (p pairing) equal(o pairing) bool {
	return slices.EqualFunc(p.far, o.far, strings.EqualFold) && slices.EqualFunc(p.near, o.near, strings.EqualFold)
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

// String returns p as the setting match.
func (p pairing) String() string {
	pairs := make([]string, len(p.far))
	for i := range pairs {
		pairs[i] = p.far[i] + ": " + p.near[i]
	}
	return "{" + strings.Join(pairs, ", ") + "}"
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
