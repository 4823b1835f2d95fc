package keymap

import (
	"fmt"
	"slices"
	"time"

	"github.com/invalidator/invalidator/sources"
)

// A Join is a query to run, on behalf of every row that asked for the same.
type Join struct {
	Rule    string
	Query   sources.Query
	Timeout time.Duration
	// Args are those of a lookup.
	Args []sources.Value
	// Any, for a dependency, holds sets of arguments instead. The rows
	// that match any of them may be resolved together, or a few sets at a time.
	Any [][]sources.Value
	// Walks says that the query is of a tree: the first field of each row is a further argument, until none is new.
	Walks bool
	// Group is the same for Joins that differ only in their arguments. With Any, one
	// of them may resolve the rows of all.
	Group string

	askers []asker
	step   *step
}

type asker struct {
	*bound
	row []sources.Value
}

// Size is about how many bytes j holds.
func (j *Join) Size() int {
	size := 300 + sizeOf(j.Args)
	for _, a := range j.askers {
		size += sizeOf(a.row)
	}
	for _, values := range j.Any {
		size += sizeOf(values)
	}
	return size
}

func sizeOf(values []sources.Value) int {
	size := 24
	for _, v := range values {
		size += 56 + len(v.Text) + 56*len(v.Items)
	}
	return size
}

// queryOf returns the lookup for the rows of b's table, without its arguments.
func (b *bound) queryOf() sources.Query {
	q := b.lookup.query
	if q.SQL == "" {
		q.Table = b.spell(q.Table)
	}
	q.From = b.table
	return q
}

func (mp *Mapper) addJoins(b *bound, row []sources.Value) {
	err := mp.each(b, &b.lookup.params, row, nil, func() error {
		args, err := mp.arguments(b.lookup)
		if err != nil {
			return err
		}
		q := b.queryOf()

		group := b.Name + "\x00" + q.Table.String()
		id := group + sources.RowID(args)
		j := mp.joinIDs[id]
		if j == nil {
			j = &Join{Rule: b.Name, Query: q, Args: args, Timeout: b.Lookup.Timeout, Group: group}
			mp.joinIDs[id] = j
			mp.joins = append(mp.joins, j)
			mp.size += j.Size()
		}
		if !slices.ContainsFunc(j.askers, func(a asker) bool { return a.bound == b && b.same(a.row, row) }) {
			j.askers = append(j.askers, asker{b, slices.Clone(row)})
			mp.size += sizeOf(row)
		}
		return nil
	})
	if mp.null != "" {
		mp.explain(b, fmt.Sprintf("no lookup: {%s} is NULL or absent", mp.null))
	}
	if err != nil {
		mp.incompleteLookup(b, fmt.Sprintf("the lookup for %s: %v", b.table, err))
	}
}

// arguments returns those of a lookup for the current combination.
func (r *renderer) arguments(l *lookup) ([]sources.Value, error) {
	args := make([]sources.Value, len(l.args))
	for i := range l.args {
		arg := &l.args[i]
		if arg.name == "" {
			args[i] = arg.constant
			continue
		}
		v, err := r.value(&arg.part)
		if err == nil && v.Kind != sources.Float {
			err = printable(&arg.part, v)
		}
		if err != nil {
			return nil, err
		}
		args[i] = v
	}
	return args, nil
}

// Joins returns the queries that the changes so far call for, and forgets them.
// Each must be run, and its outcome passed to AddFound and Conclude, of any Mappers of the same Map.
func (mp *Mapper) Joins() []*Join {
	joins := mp.joins
	mp.joins = nil
	clear(mp.joinIDs)
	return joins
}

// AddFound adds the keys of one row that a query has found. That of a dependency may call for further Joins.
// It calls between whenever the caller may want to Take.
func (mp *Mapper) AddFound(j *Join, row []sources.Value, between func()) {
	if j.step != nil {
		mp.addFoundByStep(j.step, row)
		between()
	}
	for _, a := range j.askers {
		mp.addFoundByLookup(a, row)
		between()
	}
}

func (mp *Mapper) addFoundByLookup(a asker, found []sources.Value) {
	if len(found) < len(a.lookup.query.Fields) {
		mp.incompleteLookup(a.bound, fmt.Sprintf("the lookup for %s: %v", a.table, errShortRow))
		return
	}
	mp.spent = budget{}
	for _, k := range a.keys {
		if k.joined {
			mp.addKey(a.bound, k, a.row, found)
		}
	}
}

// Conclude ends a query that has found so many rows. It adds a gap if the query failed, or may have left some out.
func (mp *Mapper) Conclude(j *Join, rows int, failure error) {
	failureWithin := func(maxRows int) error {
		if rows > maxRows {
			return fmt.Errorf("it gave more than max_rows (%d)", maxRows)
		}
		return failure
	}
	if s := j.step; s != nil {
		if err := failureWithin(s.maxRows); err != nil {
			mp.stepFailed(s, err)
		} else if rows == 0 {
			mp.explain(s.own, "no row of "+s.query.Table.String()+" is joined to it")
		}
	}
	for _, a := range j.askers {
		if err := failureWithin(a.Lookup.MaxRows); err != nil {
			mp.incompleteLookup(a.bound, fmt.Sprintf("the lookup for %s failed: %v", a.table, err))
		} else if rows == 0 {
			mp.explain(a.bound, "its lookup found no rows")
		}
	}
}
