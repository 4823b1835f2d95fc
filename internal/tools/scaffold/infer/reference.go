package infer

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// A reference says that a column of one table holds the values of one of another.
type reference struct {
	child, parent *table
	// column is the child's field, and key the parent's.
	column, key int
}

// A step follows a reference one way: from the field ours of one table to the field its of another.
type step struct {
	from, to  *table
	ours, its int
}

// step leads up to the parent, or down to the children.
func (r reference) step(down bool) step {
	if down {
		return step{from: r.parent, ours: r.key, to: r.child, its: r.column}
	}
	return step{from: r.child, ours: r.column, to: r.parent, its: r.key}
}

// link returns that step as a rule writes it.
func (r reference) link(down bool) keymap.Link {
	switch {
	case r.child == r.parent && down:
		return keymap.Link{Descendants: r.child.fields[r.column]}
	case r.child == r.parent:
		return keymap.Link{Ancestors: r.child.fields[r.column]}
	}
	s := r.step(down)
	match := map[string]string{s.to.fields[s.its]: s.from.fields[s.ours]}
	return keymap.Link{Table: sources.Table{Name: s.to.Table.Name}, Match: match}
}

// findReferences takes the foreign keys, and the columns that are named after a table.
func (n *Inference) findReferences() {
	n.references = nil
	for _, child := range n.tables {
		for column, name := range child.fields {
			for _, parent := range n.tables {
				key := child.refers(name, parent)
				isItself := parent == child && key == column
				if key >= 0 && !isItself {
					n.references = append(n.references, reference{child: child, parent: parent, column: column, key: key})
				}
			}
		}
	}
}

var idSuffix = regexp.MustCompile(`(_id|Id|ID)s?$`)

// refers returns the field of parent that a column refers to, or -1.
func (t *table) refers(column string, parent *table) int {
	for _, k := range t.info.ForeignKeys {
		if slices.Equal(k.Columns, []string{column}) {
			if k.Parent.Name != parent.Table.Name || k.Parent.DB != t.info.Table.DB {
				return -1
			}
			return slices.Index(parent.fields, k.Refers[0])
		}
	}

	// With no foreign key the name decides. In a document any field may be a reference, and in a table only one named like an id.
	if t.info.Columns != nil && !idSuffix.MatchString(column) {
		return -1
	}
	if len(parent.anchors) == 0 {
		return -1
	}
	key := parent.anchors[0]
	if key.unindexed || len(key.fields) != 1 {
		return -1
	}
	stem := strings.ToLower(idSuffix.ReplaceAllString(column, ""))
	isOwnParent := stem == "parent" && parent == t
	if isOwnParent || parent.isCalled(stem) {
		return key.fields[0]
	}
	return -1
}

// isCalled reports whether the table's name is a noun or its plural, with or without a prefix.
func (t *table) isCalled(noun string) bool {
	name := strings.ToLower(t.Table.Name)
	forms := []string{noun, noun + "s", noun + "es", strings.TrimSuffix(noun, "y") + "ies"}
	return slices.ContainsFunc(forms, func(form string) bool { return name == form || strings.HasSuffix(name, "_"+form) })
}

// indexed reports whether rows can be found by a field without reading many.
func (t *table) indexed(field int) bool {
	return t.small || slices.ContainsFunc(t.info.Indexes, func(index []string) bool { return len(index) > 0 && index[0] == t.fields[field] })
}

// plain returns a value, or the elements of an array, without NULLs.
func plain(v sources.Value) []sources.Value {
	switch v.Kind {
	case sources.List:
		return slices.DeleteFunc(slices.Clone(v.Items), func(item sources.Value) bool { return item.Kind == sources.Null })
	case sources.Null, sources.Unknown, sources.Document:
		return nil
	}
	return []sources.Value{v}
}

// joined returns, for each sample, some rows of a table whose field equals one of its rows'.
func (n *Inference) joined(ctx context.Context, db string, from map[*sample][]row, ours int, to *table, its int) (map[*sample][]row, error) {
	var s search
	byText := func(a, b *sample) int { return strings.Compare(a.text, b.text) }
	for _, one := range slices.SortedFunc(maps.Keys(from), byText) { // so that each run asks the same, and meets the same limits
		for _, r := range from[one] {
			for _, v := range plain(r[ours]) {
				s.add(one, v)
			}
		}
	}
	found := map[*sample][]row{}
	for sets := range slices.Chunk(s.sets, setsPerQuery) {
		q := sources.Query{Table: sources.Table{DB: db, Name: to.Table.Name}, Match: to.fields[its : its+1], Fields: to.fields, Limit: rowsPerQuery}
		rows, err := sources.Collect(ctx, n.DB, q, sets...)
		if err != nil && n.DB.Transient(err) { // else the tenant lacks it
			return nil, err
		}
		for _, r := range rows {
			for _, v := range plain(r[its]) {
				for _, one := range s.samples[setID([]sources.Value{v})] {
					if len(found[one]) < maxRelated {
						found[one] = append(found[one], r)
					}
				}
			}
		}
	}
	return found, nil
}

// relatives returns the rows above or below some rows of a tree, to a depth that real ones seldom pass.
func (n *Inference) relatives(ctx context.Context, db string, level map[*sample][]row, ours int, t *table, its int) (all map[*sample][]row, err error) {
	const levels = 8
	all = map[*sample][]row{}
	for range levels {
		level, err = n.joined(ctx, db, level, ours, t, its)
		if err != nil {
			return nil, err
		}
		for one, rows := range level {
			room := maxRelated - len(all[one])
			all[one] = append(all[one], rows[:min(len(rows), room)]...)
		}
	}
	return all, nil
}
