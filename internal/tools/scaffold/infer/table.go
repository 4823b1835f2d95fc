package infer

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/sources"
)

const (
	maxFields = 60
	// A table of up to smallRows is searched also by columns that have no index.
	smallRows = 2000
)

// A table is a Family, and how its rows can be found.
type table struct {
	*Family
	fields []string
	// kinds are those that each field was seen or declared to hold.
	kinds []map[sources.Kind]bool
	// anchors are the ways to rows by an index, the primary key first.
	anchors []anchor
	// info is that of its largest member.
	info  sources.TableInfo
	small bool
}

// An anchor is the fields of a unique key, the first of some index, or a column of a small table.
type anchor struct {
	fields            []int
	unique, unindexed bool
}

type row = []sources.Value

// largest returns the member of a family that has the most rows.
func (n *Inference) largest(ctx context.Context, f *Family) (largest sources.TableInfo, err error) {
	most := int64(-1)
	for _, member := range f.Members {
		rows, err := n.DB.Estimate(ctx, member.Table)
		if err != nil {
			return largest, err
		}
		if rows > most {
			largest = member
			most = rows
		}
	}
	return largest, nil
}

// describe chooses the fields and the anchors of a family, and reads its first rows.
func (n *Inference) describe(ctx context.Context, f *Family) (*table, error) {
	info, err := n.largest(ctx, f)
	if err != nil {
		return nil, err
	}
	t := &table{Family: f, info: info}
	var others []string
	for _, c := range info.Columns {
		isBlob := c.Kind == sources.Binary && c.Size <= 0
		if c.Kind != sources.Float && c.Kind != sources.Document && !isBlob {
			others = append(others, c.Name)
		}
	}
	if s, ok := n.DB.(sources.PathFinder); ok {
		others, err = s.SamplePaths(ctx, info.Table)
		if err != nil {
			return nil, err
		}
	}
	for _, key := range info.Keys {
		t.addAnchor(key, true)
	}
	for _, index := range info.Indexes {
		t.addAnchor(index[:min(len(index), 1)], false)
	}
	for _, k := range info.ForeignKeys {
		t.field(k.Columns[0])
	}
	for _, name := range others {
		if len(t.fields) < maxFields {
			t.field(name)
		}
	}
	rows, err := sources.Collect(ctx, n.DB, sources.Query{Table: info.Table, Fields: t.fields, Limit: smallRows + 1})
	for _, r := range rows {
		n.note(r)
		for i, v := range r {
			t.kinds[i][v.Kind] = true
		}
	}
	t.small = len(rows) <= smallRows
	if t.small {
		t.addUnindexed(rows)
	}
	return t, err
}

// addUnindexed makes anchors of the columns of a small table, given all its rows. One with only a few values, such as a status, names no rows.
func (t *table) addUnindexed(rows []row) {
	for field, kinds := range t.kinds {
		values := map[string]bool{}
		for _, r := range rows {
			values[r[field].Text] = true
		}
		taken := slices.ContainsFunc(t.anchors, func(a anchor) bool { return slices.Equal(a.fields, []int{field}) })
		isReference := kinds[sources.Integer] && idSuffix.MatchString(t.fields[field])
		names := kinds[sources.Text] || kinds[sources.UUID] || kinds[sources.ObjectID] || isReference
		if names && !taken && len(values) >= minKeys && !unspeakable(t.fields[field]) {
			t.anchors = append(t.anchors, anchor{fields: []int{field}, unique: len(values) == len(rows), unindexed: true})
		}
	}
}

func (t *table) addAnchor(names []string, unique bool) {
	if len(names) == 0 || len(names) > 2 || slices.ContainsFunc(names, unspeakable) {
		return
	}
	a := anchor{unique: unique}
	for _, name := range names {
		a.fields = append(a.fields, t.field(name))
	}
	if !slices.ContainsFunc(t.anchors, func(other anchor) bool { return slices.Equal(other.fields, a.fields) }) {
		t.anchors = append(t.anchors, a)
	}
}

// unspeakable reports whether a template cannot name a column.
func unspeakable(name string) bool { return name == "" || strings.ContainsAny(name, `{}|'"$`) }

// field returns the number of a field, which it adds if it is new.
func (t *table) field(name string) int {
	if !slices.Contains(t.fields, name) {
		t.fields = append(t.fields, name)
		t.kinds = append(t.kinds, map[sources.Kind]bool{})
	}
	return slices.Index(t.fields, name)
}

func (t *table) names(fields []int) (names []string) {
	for _, i := range fields {
		names = append(names, t.fields[i])
	}
	return names
}

// note remembers the short texts of a row, so that none of them is taken for a fixed word of a key.
func (n *Inference) note(r row) {
	const maxTexts = 1 << 20
	for _, v := range r {
		if v.Kind == sources.Text && v.Text != "" && len(v.Text) <= 24 && len(n.texts) < maxTexts {
			whole := place{key: strings.ToLower(v.Text)}
			n.texts[whole.key] = true
			n.texts[whole.next().word] = true // the shape of a key may end there
		}
	}
}

// places returns what a template can say of where a member lies: nothing, if it has no tenants.
func (t *table) places(member sources.Table) (all []spelling) {
	captures, _ := glob.Captures(t.Table.DB, member.DB)
	for i, text := range captures {
		all = append(all, spelling{placeholder: fmt.Sprintf("{$%d}", i+1), text: text, field: -1})
	}
	if len(captures) > 0 && captures[0] != member.DB {
		all = append(all, spelling{placeholder: "{$db}", text: member.DB, field: -1})
	}
	return all
}

// namedIn reports whether text has the last word of the table's name, in the singular or the plural.
func (t *table) namedIn(text string) bool {
	name := strings.ToLower(t.Table.Name)
	name = name[strings.LastIndex(name, "_")+1:]
	stem := strings.TrimSuffix(strings.TrimSuffix(name, "s"), "ie")
	return len(stem) >= 3 && strings.Contains(strings.ToLower(text), stem)
}

var integer = regexp.MustCompile(`^(0|[1-9][0-9]{0,17})$`)

// values returns what a token would be in a field. One of another kind would not use the index.
func (t *table) values(field int, token string) (all []sources.Value) {
	kinds := t.kinds[field]
	mayBe := map[sources.Kind]bool{
		sources.Integer:  integer.MatchString(token),
		sources.ObjectID: sources.IsObjectID(token),
		sources.Text:     len(token) >= 2,
	}
	for kind, fits := range mayBe {
		if fits && kinds[kind] {
			all = append(all, sources.Value{Kind: kind, Text: token})
		}
	}
	if id, err := uuid.Parse(token); err == nil && kinds[sources.UUID] {
		all = append(all, sources.Value{Kind: sources.UUID, Text: id.String()})
	} else if err == nil && kinds[sources.Binary] {
		all = append(all, sources.Value{Kind: sources.Binary, Text: string(id[:])})
	}
	return all
}
