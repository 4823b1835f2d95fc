package mapping

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// A forest maps each node to its parent, or to 0. It may have cycles.
type forest map[int]int

func (f forest) above(id int) (ids []int) {
	for ; id != 0 && !slices.Contains(ids, id); id = f[id] {
		if _, exists := f[id]; !exists {
			break
		}
		ids = append(ids, id)
	}
	return ids
}

// values are those of the two rules, by key.
func (f forest) values() map[string]string {
	values := map[string]string{}
	for _, id := range slices.Sorted(maps.Keys(f)) {
		for _, other := range f.above(id) {
			values[fmt.Sprint("path:", id)] += fmt.Sprint(other, f[other], " ")
			values[fmt.Sprint("subtree:", other)] += fmt.Sprint(id, f[id], " ")
		}
	}
	return values
}

func (f forest) row(id int, fields []string) (row []sources.Value) {
	parent, exists := f[id]
	for _, field := range fields {
		v := sources.Value{Kind: sources.Integer, Text: strconv.Itoa(map[string]int{"_id": id, "parent": parent}[field])}
		if v.Text == "0" {
			v = sources.Value{Kind: sources.Null}
		}
		row = append(row, v)
	}
	if !exists {
		return nil
	}
	return row
}

type treeSchema struct{ sources.Schema }

func (treeSchema) Tables(t sources.Table) []sources.Table          { return []sources.Table{t} }
func (treeSchema) PrimaryKey(sources.Table) string                 { return "_id" }
func (treeSchema) ExactKinds(sources.Table, string) []sources.Kind { return nil }

func TestEveryValueThatAMoveChangesGoesHoweverLateTheTreeIsRead(t *testing.T) {
	table := sources.Table{DB: "t", Name: "areas"}
	rule := func(key string, link keymap.Link) keymap.Rule {
		return keymap.Rule{
			Name: key, Tables: []sources.Table{table}, Caches: []keymap.Cache{{Name: "c"}}, Keys: []keymap.Key{{Key: key + ":{_id}"}},
			DependsOn: []keymap.Dependency{{Link: link, MaxRows: 100, Timeout: time.Minute}},
		}
	}
	rules, err := keymap.Compile([]keymap.Rule{rule("path", keymap.Link{Ancestors: "parent"}), rule("subtree", keymap.Link{Descendants: "parent"})}, keymap.Options{})
	require.NoError(t, err)
	watch, _ := rules.Watches().For(table)
	for seed := range uint64(300) {
		random, tree := rand.New(rand.NewPCG(seed, 0)), forest{}
		for id := 1; id <= 20; id++ {
			tree[id] = random.IntN(id)
		}
		db := &testbed.Source{Find: func(_ context.Context, q sources.Query, sets [][]sources.Value) (found [][][]sources.Value, _ error) {
			for _, set := range sets {
				var rows [][]sources.Value
				for id := range tree {
					if tree.row(id, q.Match)[0].Text == set[0].Text {
						rows = append(rows, tree.row(id, q.Fields))
					}
				}
				found = append(found, rows)
			}
			return found, nil
		}}
		mapper, cache, spared := rules.NewMapper(), tree.values(), 0
		mapper.UseSchema(treeSchema{})
		for range 10 {
			for range 1 + random.IntN(4) {
				id := 1 + random.IntN(24)
				change := sources.Change{Table: table, Before: tree.row(id, watch.Fields)}
				if tree[id] = random.IntN(21); random.IntN(8) == 0 {
					delete(tree, id)
				}
				change.After = tree.row(id, watch.Fields)
				mapper.Add(&change)
				for key, value := range tree.values() { // readers fill what is missing
					cache[key] = cmp.Or(cache[key], value)
				}
			}
			Resolve(t.Context(), mapper, db)
			deletes, gaps := mapper.Take()
			require.Empty(t, gaps)
			for _, d := range deletes["c"] {
				delete(cache, d.Key)
			}
			now := tree.values()
			for key, value := range cache {
				require.Equal(t, now[key], value, "seed %d, key %s", seed, key)
			}
			spared += len(cache)
		}
		require.Positive(t, spared)
	}
}
