package mapping

import (
	"cmp"
	"context"

	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// Learn adds to known what the keys of some tables can hold, with the columns of their
// lookups. It reports a lookup that may be described another time; others are check's to report.
func Learn(ctx context.Context, rules *keymap.Map, db sources.BulkReader, known *keymap.Columns, tables []sources.TableInfo) (err error) {
	rules.Learn(known, tables)
	rules.LearnLookups(known, tables, func(q sources.Query) []sources.Column {
		columns, failure := db.Describe(ctx, q)
		if failure != nil && db.Passing(failure) {
			err = cmp.Or(err, failure)
		}
		return columns
	})
	return err
}
