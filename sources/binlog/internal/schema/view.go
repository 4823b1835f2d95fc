package schema

import (
	"context"
	"slices"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// View returns the History as rules see it. Two are equal for as long as no definition changes.
func (h *History) View(ctx context.Context) sources.Schema { return view{ctx, h, h.Graph()} }

type view struct {
	ctx     context.Context // a Schema's methods take none
	history *History
	graph   *Graph
}

func (v view) Tables(pattern sources.Table) (tables []sources.Table) {
	h := v.history
	if !pattern.IsGlob() {
		t := h.scope.fold(pattern)
		if _, exists := h.sure[t]; !exists && h.lacks(t) && h.catalog.MaySee(v.ctx, t) {
			return nil
		}
		return []sources.Table{pattern}
	}
	fitting := Scope{sources.Watches{{Table: pattern}}, h.scope.Folds}
	for t := range h.sure {
		tables = append(tables, fitting.spellings(t)...)
	}
	slices.SortFunc(tables, sources.Table.Compare)
	return tables
}

func (v view) ForeignKeys(child sources.Table) (keys []sources.ForeignKey) {
	h := v.history
	if def := h.Definition(h.scope.fold(child)); def != nil {
		for _, k := range def.Keys {
			for _, parent := range h.scope.spellings(h.scope.joined(k)) {
				keys = append(keys, sources.ForeignKey{Columns: k.Columns, Parent: parent, Refers: k.Refers})
			}
		}
	}
	return keys
}

func (v view) PrimaryKey(t sources.Table) string { return v.graph.primaryKey(v.history.scope.fold(t)) }

// ExactKinds leaves out text, which a collation may take for equal, and whatever has a scale.
func (v view) ExactKinds(t sources.Table, column string) []sources.Kind {
	declared, _ := v.history.Definition(v.history.scope.fold(t)).Column(column)
	switch kind := ddl.KindOf(declared.Type); {
	case declared.Type == "year": // 24 equals 2024
	case kind == sources.Integer, kind == sources.Binary, kind == sources.UUID:
		return []sources.Kind{kind}
	}
	return nil
}

// columnsOf returns nil for a nil definition.
func columnsOf(def *ddl.Table) (columns []sources.Column) {
	if def == nil {
		return nil
	}
	for _, d := range def.Columns {
		columns = append(columns, d.Describe())
	}
	return columns
}
