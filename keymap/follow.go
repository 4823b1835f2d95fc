package keymap

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/invalidator/invalidator/sources"
)

// A follower takes the changes and gaps of joined tables along their routes, toward the rows of a rule's own.
type follower struct{ *Mapper }

func (f follower) addChange(h *boundHop, c *sources.Change) {
	b := h.watched
	isUpdate := c.Before != nil && c.After != nil
	if isUpdate && b.fits(c.After) && !b.counts(c) {
		f.explain(b, "only columns of "+c.Table.String()+" that it ignores changed")
		return
	}
	for _, r := range h.routes {
		if err := f.takeRoute(r, b, c); err != nil {
			f.incomplete(r.own, fmt.Sprintf("the join with %s: %v", c.Table, err))
		}
	}
}

// takeRoute follows the old row of a change, and the new one if that is joined by other values. It returns the first failure.
func (f follower) takeRoute(r route, b *bound, c *sources.Change) (first error) {
	if r.broken != nil {
		return r.broken
	}
	var followed []sources.Value
	for _, row := range [][]sources.Value{c.Before, c.After} {
		if row == nil {
			continue
		}
		values := make([]sources.Value, len(r.from))
		for i, column := range r.from {
			values[i] = b.linked(c, row, column)
		}
		if followed == nil || !slices.EqualFunc(values, followed, sameValue) {
			err := f.follow(r.first, r.from, values)
			first = cmp.Or(first, err)
		}
		followed = values
	}
	return first
}

// follow takes a step with the values of some columns, and with each element of an array among them.
func (f follower) follow(s *step, columns []string, values []sources.Value) error {
	f.spent = budget{}
	return f.followEach(s, columns, values)
}

// followEach takes a step for one set of values, or for each element where one is a list. NULL joins no row.
func (f follower) followEach(s *step, columns []string, values []sources.Value) error {
	if i := slices.IndexFunc(values, func(v sources.Value) bool { return v.Kind == sources.Null }); i >= 0 {
		f.explain(s.own, "no join: "+columns[i]+" is NULL or absent")
		return nil
	}
	for i, v := range values {
		switch v.Kind {
		case sources.Unknown:
			return fmt.Errorf("%s: %s", columns[i], v.Text)
		case sources.Document:
			return fmt.Errorf("%s is a document; match a field of it", columns[i])
		case sources.List:
			return f.followItems(s, columns, values, i)
		}
	}
	f.takeStep(s, values)
	return nil
}

// followItems follows values once for each item of the array at some index among them. It returns the first failure.
func (f follower) followItems(s *step, columns []string, values []sources.Value, index int) (first error) {
	for _, item := range values[index].Items {
		f.spent.keys++
		if f.spent.keys > maxKeysPerChange {
			return errTooMany
		}
		one := slices.Clone(values)
		one[index] = item
		err := f.followEach(s, columns, one)
		first = cmp.Or(first, err)
	}
	return first
}

// takeStep gives the keys of the rows that match plain values, or else asks for the query that finds those.
func (f follower) takeStep(s *step, values []sources.Value) {
	var named bool
	f.ownRow, named = s.ownRow(values, f.ownRow[:0])
	if named {
		f.addRow(s.own, f.ownRow, "joined")
		return
	}
	j := f.joinIDs[s.group]
	if j == nil {
		j = &Join{Rule: s.owner.Name, Query: s.query, Timeout: s.timeout, Walks: s.walks, Group: s.group, step: s}
		f.joinIDs[s.group] = j
		f.joins = append(f.joins, j)
	}
	j.Any = append(j.Any, values)
	f.size += sizeOf(values)
}

// addFound takes a row that a step has found.
func (f follower) addFound(s *step, row []sources.Value) {
	var err error
	switch {
	case len(row) < len(s.query.Fields):
		err = errShortRow
	case s.next == nil:
		f.spent = budget{}
		f.addRow(s.own, row, "joined")
	case s.walks:
		err = f.follow(s.next, s.query.Fields[1:], row[1:])
	default:
		err = f.follow(s.next, s.query.Fields, row)
	}
	if err != nil {
		f.stepFailed(s, err)
	}
}

func (f follower) stepFailed(s *step, err error) {
	f.incomplete(s.own, fmt.Sprintf("the join to %s failed: %v", s.query.Table, err))
}

// maxScopedOwners is how many own tables a gap in a joined one names. With more it is a gap for all.
const maxScopedOwners = 100

// addGap passes a gap in a joined table on to the own tables.
func (f follower) addGap(h *hop, g sources.Gap, reason string) {
	gap := Gap{Rule: h.owner.Name, Kind: g.Kind, Reason: reason}
	if g.Table.Name == "" {
		f.gapIn(gap, h.owners(f.schema, g.Table))
		return
	}
	bh, _ := f.bindHop(h, g.Table, nil)
	if !bh.watched.concerns(g) {
		return
	}
	// A table that has just been dropped has no routes, and may have had rows.
	owners := h.owners(f.schema, g.Table)
	if g.Known != nil {
		owners = nil
		for _, r := range bh.routes {
			if !f.followKnown(r, g.Known) {
				owners = append(owners, r.own)
			}
		}
	}
	f.gapIn(gap, owners)
}

// followKnown takes a route with what is known of a gap's rows, and reports whether that was enough.
func (f follower) followKnown(r route, known *sources.Known) bool {
	values := make([]sources.Value, len(r.from))
	for i, column := range r.from {
		var ok bool
		values[i], ok = known.Value(column)
		if !ok {
			return false
		}
	}
	return r.broken == nil && f.follow(r.first, r.from, values) == nil
}

func (f follower) gapIn(g Gap, owners []*bound) {
	if len(owners) > maxScopedOwners {
		f.gap(g)
		return
	}
	for _, own := range owners {
		g.Table = own.table
		f.gap(g)
	}
}
