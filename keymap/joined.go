package keymap

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/invalidator/invalidator/sources"
)

// This file takes the changes of joined tables along their routes.

// maxScopedOwners is how many own tables a gap in a joined one names. With more it is a gap for all.
const maxScopedOwners = 100

// A boundHop is a hop as it applies to one table.
type boundHop struct {
	*hop
	watched *bound
	routes  []route
}

// UseSchema must come before the changes and gaps of each batch that has a Schema.
func (mp *Mapper) UseSchema(schema sources.Schema) {
	if schema != nil && schema != mp.schema {
		mp.schema, mp.last = schema, nil
		clear(mp.tables)
	}
}

func (mp *Mapper) bindHop(h *hop, t sources.Table, fields []string) (*boundHop, bool) {
	watched, ok := h.watcher.bind(t, fields)
	if !ok || !mp.applies(h.owner) {
		return nil, false
	}
	bh := &boundHop{hop: h, watched: watched, routes: h.routes(mp.schema, t)}

	for _, r := range bh.routes {
		watched.joinedBy = append(watched.joinedBy, r.from...)
	}
	for _, outer := range h.owner.hops {
		if outer.toward == h {
			watched.joinedBy = slices.AppendSeq(watched.joinedBy, maps.Values(outer.Match))
		}
	}
	return bh, true
}

func (mp *Mapper) addJoined(h *boundHop, c *sources.Change) {
	b := h.watched
	if c.Before != nil && c.After != nil && b.fits(c.After) && !b.counts(c) {
		mp.explain(b, "only columns of "+c.Table.String()+" that it ignores changed")
		return
	}
	for _, r := range h.routes {
		err := r.broken
		var last []sources.Value
		for _, row := range [][]sources.Value{c.Before, c.After} {
			if row == nil || r.broken != nil {
				continue
			}
			values := make([]sources.Value, len(r.from))
			for i, column := range r.from {
				values[i] = b.linked(c, row, column)
			}
			if last == nil || !slices.EqualFunc(values, last, sameValue) {
				err = cmp.Or(err, mp.follow(r.first, r.from, values))
			}
			last = values
		}
		if err != nil {
			mp.incomplete(r.own, fmt.Sprintf("the join with %s: %v", c.Table, err))
		}
	}
}

// linked returns a column by which a row of c is joined.
func (b *bound) linked(c *sources.Change, row []sources.Value, column string) sources.Value {
	if i := slices.Index(b.fields, column); i >= 0 && b.fits(row) {
		return row[b.slots[i]]
	}
	if i := slices.IndexFunc(c.Linked, func(name string) bool { return b.sameName(name, column) }); i >= 0 && len(row) >= len(c.Linked) {
		return row[len(row)-len(c.Linked)+i]
	}
	return sources.Value{Kind: sources.Unknown, Text: errShortRow.Error()}
}

// follow takes a step with the values of some columns, and with each element of an array among them.
func (mp *Mapper) follow(s *step, columns []string, values []sources.Value) error {
	mp.spent = budget{}
	return mp.followEach(s, columns, values)
}

func (mp *Mapper) followEach(s *step, columns []string, values []sources.Value) (err error) {
	if i := slices.IndexFunc(values, func(v sources.Value) bool { return v.Kind == sources.Null }); i >= 0 {
		mp.explain(s.own, "no join: "+columns[i]+" is NULL or absent")
		return nil
	}
	for i, v := range values {
		switch v.Kind {
		case sources.Unknown:
			return fmt.Errorf("%s: %s", columns[i], v.Text)
		case sources.Document:
			return fmt.Errorf("%s is a document; match a field of it", columns[i])
		case sources.List:
			for _, item := range v.Items {
				mp.spent.keys++
				if mp.spent.keys > maxKeysPerChange {
					return errTooMany
				}
				one := slices.Clone(values)
				one[i] = item
				err = cmp.Or(err, mp.followEach(s, columns, one))
			}
			return err
		}
	}
	var named bool
	mp.ownRow, named = s.ownRow(values, mp.ownRow[:0])
	if named {
		mp.addRow(s.own, mp.ownRow, "joined")
		return nil
	}
	j := mp.joinIDs[s.group]
	if j == nil {
		j = &Join{Rule: s.owner.Name, Query: s.query, Timeout: s.timeout, Walks: s.walks, Group: s.group, step: s}
		mp.joinIDs[s.group] = j
		mp.joins = append(mp.joins, j)
	}
	j.Any = append(j.Any, values)
	mp.size += sizeOf(values)
	return nil
}

// addFoundByStep takes a row that a step has found.
func (mp *Mapper) addFoundByStep(s *step, row []sources.Value) {
	var err error
	switch {
	case len(row) < len(s.query.Fields):
		err = errShortRow
	case s.next == nil:
		mp.spent = budget{}
		mp.addRow(s.own, row, "joined")
	case s.walks:
		err = mp.follow(s.next, s.query.Fields[1:], row[1:])
	default:
		err = mp.follow(s.next, s.query.Fields, row)
	}
	if err != nil {
		mp.stepFailed(s, err)
	}
}

func (mp *Mapper) stepFailed(s *step, err error) {
	mp.incomplete(s.own, fmt.Sprintf("the join to %s failed: %v", s.query.Table, err))
}

// addJoinedGap passes a gap in a joined table on to the own tables.
func (mp *Mapper) addJoinedGap(h *hop, g sources.Gap, reason string) {
	gap := Gap{Rule: h.owner.Name, Kind: g.Kind, Reason: reason}
	if g.Table.Name == "" {
		mp.gapIn(gap, h.owners(mp.schema, g.Table))
		return
	}
	bh, _ := mp.bindHop(h, g.Table, nil)
	if !bh.watched.concerns(g) {
		return
	}
	// A table that has just been dropped has no routes, and may have had rows.
	owners := h.owners(mp.schema, g.Table)
	if g.Known != nil {
		owners = nil
		for _, r := range bh.routes {
			if !mp.followKnown(r, g.Known) {
				owners = append(owners, r.own)
			}
		}
	}
	mp.gapIn(gap, owners)
}

// followKnown takes a route with what is known of a gap's rows, and reports whether that was enough.
func (mp *Mapper) followKnown(r route, known *sources.Known) bool {
	values := make([]sources.Value, len(r.from))
	for i, column := range r.from {
		var ok bool
		values[i], ok = known.Value(column)
		if !ok {
			return false
		}
	}
	return r.broken == nil && mp.follow(r.first, r.from, values) == nil
}

func (mp *Mapper) gapIn(g Gap, owners []*bound) {
	if len(owners) > maxScopedOwners {
		mp.gap(g)
		return
	}
	for _, own := range owners {
		g.Table = own.table
		mp.gap(g)
	}
}
