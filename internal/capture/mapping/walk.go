package mapping

import (
	"context"
	"strings"

	"github.com/invalidator/invalidator/internal/spool"
	"github.com/invalidator/invalidator/sources"
)

// walk adds the rows of a tree that some arguments lead to, level by level, and at most q.Limit of them.
// No argument is asked about twice, so a cycle ends it. All of it is one query to its batcher, which so never feeds itself.
func walk(ctx context.Context, db sources.Reader, q sources.Query, sets [][]sources.Value, found *spool.Rows) error {
	asked := map[string]bool{}
	var waiting [][]sources.Value
	ask := func(v sources.Value) {
		v.Text = strings.Clone(v.Text) // it may be part of a large column
		set := []sources.Value{v}
		if id := sources.RowID(set); !asked[id] && v.Kind != sources.Null {
			asked[id] = true
			waiting = append(waiting, set)
		}
	}
	for _, set := range sets {
		ask(set[0])
	}
	for most := q.Limit; len(waiting) > 0 && found.Len() < most; {
		part := waiting[:min(len(waiting), maxSets)]
		waiting = waiting[len(part):]
		q.Limit = most - found.Len()
		err := db.Query(ctx, q, part, func(row []sources.Value) error {
			if row[0].Kind != sources.List {
				ask(row[0])
			}
			for _, item := range row[0].Items {
				ask(item)
			}
			return found.Add(0, row)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
