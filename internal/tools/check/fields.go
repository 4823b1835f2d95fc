package check

import (
	"context"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/sources"
)

// sampledCollections keeps a glob over many of them quick.
const sampledCollections = 50

// withSampledFields gives collections the kinds that some documents show, so that joins can be judged.
func withSampledFields(ctx context.Context, source *capture.Source, tables []sources.TableInfo) []sources.TableInfo {
	finder, untyped := source.DB.(sources.PathFinder)
	if !untyped || !source.Settings.Map.Watches().HaveJoins() {
		return tables
	}
	tables = slices.Clone(tables)
	for i, t := range tables[:min(len(tables), sampledCollections)] {
		paths, _ := finder.SamplePaths(ctx, t.Table) // the rules' own samples report a failure
		rows, _ := sources.SomeRows(ctx, source.DB, sources.Query{Table: t.Table, Fields: paths, Limit: sampleRows})
		fields := slices.Clone(t.Fields)
		for _, row := range rows {
			for n, v := range row {
				for _, kind := range kindsOf(v) {
					if !slices.ContainsFunc(fields, func(c sources.Column) bool { return c.Name == paths[n] && c.Kind == kind }) {
						fields = append(fields, sources.Column{Name: paths[n], Kind: kind})
					}
				}
			}
		}
		tables[i].Fields = fields
	}
	return tables
}

// kindsOf lists those that v can equal.
func kindsOf(v sources.Value) (kinds []sources.Kind) {
	switch {
	case v.Kind == sources.List:
		for _, item := range v.Items {
			kinds = append(kinds, kindsOf(item)...)
		}
	case v.Kind == sources.Text && sources.IsObjectID(strings.ToLower(v.Text)):
		kinds = append(kinds, sources.Text, sources.ObjectID)
	case v.Kind != sources.Null:
		kinds = append(kinds, v.Kind)
	}
	return kinds
}
