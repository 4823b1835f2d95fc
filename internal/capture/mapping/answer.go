package mapping

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/invalidator/invalidator/internal/spool"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// maxRowsApart bounds the rows of a query whose sets have a small max_rows each.
const maxRowsApart = 100_000

var errTimeout = errors.New("it took longer than its timeout")

// An answer is the outcome of one query. It must be closed.
type answer struct {
	// rows are by set or, if the sets are pooled, all of the first.
	rows spool.Rows
	// cut says that there may be more, and light that twice as many sets would do no harm.
	cut, light bool
	err        error
}

// ask runs the query of j for some sets of arguments. Pooled says that their rows need not be told apart.
func ask(ctx context.Context, db sources.Reader, j *keymap.Join, pooled bool, sets [][]sources.Value) *answer {
	ctx, cancel := context.WithTimeout(ctx, j.Timeout)
	defer cancel()
	started, q := time.Now(), j.Query
	a := &answer{}
	switch {
	case j.Walks:
		a.err = walk(ctx, db, q, sets, &a.rows)
	case pooled:
		a.err = db.Query(ctx, q, sets, func(row []sources.Value) error { return a.rows.Add(0, row) })
	default:
		if len(sets) > 1 {
			q.Limit = max(q.Limit, maxRowsApart)
		}
		a.err = db.QueryEach(ctx, q, sets, a.rows.Add)
	}
	took := time.Since(started)
	// A driver may give up, or have the server do so, a moment before the deadline.
	if a.err != nil && took > j.Timeout*9/10 {
		a.err = fmt.Errorf("%w (%v)", errTimeout, j.Timeout)
	}
	a.cut = a.rows.Len() >= q.Limit
	a.light = 2*a.rows.Len() < q.Limit && took < j.Timeout/4
	return a
}

// A resolution takes an answer through the rules, a page of rows at a time.
type resolution struct {
	*answer
	// joins are those that asked, and found counts their rows. Both are by set.
	joins [][]*keymap.Join
	found []int
}

func (a *answer) resolution(joins [][]*keymap.Join) resolution {
	return resolution{answer: a, joins: joins, found: make([]int, len(joins))}
}

// next gives a mapper the next page, and reports whether that was the last. It calls between whenever the mapper may be emptied.
func (r resolution) next(mapper *keymap.Mapper, between func()) (last bool) {
	page, err := r.rows.Take()
	for _, row := range page {
		r.found[row.Set]++
		for _, j := range r.joins[row.Set] {
			mapper.AddFound(j, row.Values, between)
		}
	}
	if err == nil && r.rows.Len() > 0 {
		return false
	}
	for set, joins := range r.joins {
		for _, j := range joins {
			mapper.Conclude(j, r.found[set], cmp.Or(r.err, err))
		}
	}
	return true
}

func (a *answer) close() { a.rows.Close() }
