package mapping

import (
	"context"

	"github.com/invalidator/invalidator/sources"
)

// walk returns the rows of a tree that some arguments lead to, level by level, and at most q.Limit of them.
// No argument is asked about twice, so a cycle ends it. All of it is one query to its batcher, which so never feeds itself.
func walk(ctx context.Context, db sources.Reader, q sources.Query, sets [][]sources.Value) (all [][]sources.Value, err error) {
	asked := map[string]bool{}
	var waiting [][]sources.Value
	ask := func(v sources.Value) {
		set := []sources.Value{v}
		if id := sources.RowID(set); !asked[id] && v.Kind != sources.Null {
			asked[id], waiting = true, append(waiting, set)
		}
	}
	for _, set := range sets {
		ask(set[0])
	}
	for room := q.Limit; len(waiting) > 0 && len(all) < room; {
		part := waiting[:min(len(waiting), maxPooled)]
		waiting, q.Limit = waiting[len(part):], room-len(all)
		rows, err := db.Query(ctx, q, part...)
		if err != nil {
			return nil, err
		}
		all = append(all, rows...)
		for _, row := range rows {
			if row[0].Kind != sources.List {
				ask(row[0])
			}
			for _, item := range row[0].Items {
				ask(item)
			}
		}
	}
	return all, nil
}
