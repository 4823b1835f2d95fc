// Package columns finds and stores what the columns in keys can hold, so that a purge needs no database.
package columns

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// Where fields have no declared type, so many rows of so many tables show what they hold.
const (
	sampledRows   = 100
	sampledTables = 20
)

// Load returns what is stored for the rules of a source. What cannot be read is learnt again.
func Load(ctx context.Context, store state.Store, source string) (*keymap.Columns, error) {
	value, err := store.Get(ctx, state.ColumnsKey+source)
	known := &keymap.Columns{}
	_ = json.Unmarshal(value, known)
	return known, err
}

// Save stores known.
func Save(ctx context.Context, store state.Store, source string, known *keymap.Columns) error {
	value, err := json.Marshal(known)
	if err != nil {
		return err
	}
	return store.Write(ctx, map[string][]byte{state.ColumnsKey + source: value})
}

// Learn adds to known what the keys of some tables can hold, with the columns of their
// lookups. It reports a lookup that may be described another time; others are check's to report.
func Learn(ctx context.Context, rules *keymap.Map, db sources.Source, known *keymap.Columns, tables []sources.TableInfo) (err error) {
	rules.Learn(known, tables)
	if _, untyped := db.(sources.PathFinder); untyped {
		for _, t := range tables[:min(len(tables), sampledTables)] {
			watch, _ := rules.Watches().For(t.Table)
			rows, _ := sources.SomeRows(ctx, db, sources.Query{Table: t.Table, Fields: watch.Fields, Limit: sampledRows}) // the stream shows more
			rules.Observe(known, t.Table, rows...)
		}
	}
	if reader, ok := db.(sources.Reader); ok {
		rules.LearnLookups(known, tables, func(q sources.Query, args []sources.Value) []sources.Column {
			columns, failure := reader.Describe(ctx, q, args)
			if failure != nil && reader.Transient(failure) {
				err = cmp.Or(err, failure)
			}
			return columns
		})
	}
	return err
}
