package infer

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// A reference says that a column of one table holds the values of one of another.
type reference struct {
	child, parent *table
	column, key   int
}

// findReferences takes the foreign keys, and the columns that are named after a table.
func (n *Inference) findReferences() {
	n.references = nil
	for _, child := range n.tables {
		for column, name := range child.fields {
			for _, parent := range n.tables {
				if key := child.refers(name, parent); key >= 0 && (parent != child || key != column) {
					n.references = append(n.references, reference{child, parent, column, key})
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
	stem := strings.ToLower(idSuffix.ReplaceAllString(column, ""))
	name := strings.ToLower(parent.Table.Name)
	if t.info.Columns != nil && !idSuffix.MatchString(column) || len(parent.anchors) == 0 || parent.anchors[0].unindexed || len(parent.anchors[0].fields) != 1 {
		return -1
	}
	for _, form := range []string{stem, stem + "s", stem + "es", strings.TrimSuffix(stem, "y") + "ies"} {
		if name == form || strings.HasSuffix(name, "_"+form) || stem == "parent" && parent == t {
			return parent.anchors[0].fields[0]
		}
	}
	return -1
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
					found[one] = append(found[one], r)[:min(len(found[one])+1, maxRelated)]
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
			all[one] = append(all[one], rows...)[:min(len(all[one])+len(rows), maxRelated)]
		}
	}
	return all, nil
}
