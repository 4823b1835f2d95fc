package binlog

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// A schema is a sources.Schema from a session's history. There is a new graph whenever that changes.
type schema struct {
	graph   *graph
	session *session
}

func (c schema) Tables(pattern sources.Table) (tables []sources.Table) {
	h := c.graph.h
	if !strings.Contains(pattern.String(), "*") {
		t := h.server.fold(pattern)
		if _, exists := h.sure[t]; !exists && h.lacks(t) && h.src.maySee(c.session.ctx, t) {
			return nil
		}
		return []sources.Table{pattern}
	}
	for t := range h.sure {
		tables = append(tables, spellings(sources.Watches{{Table: pattern}}, t, h.server.foldsNames())...)
	}
	slices.SortFunc(tables, compareTables)
	return tables
}

func (c schema) ForeignKeys(child sources.Table) (keys []sources.ForeignKey) {
	h := c.graph.h
	if def := h.def(h.server.fold(child)); def != nil {
		for _, k := range def.Keys {
			for _, parent := range h.spellings(sources.Table(k.Parent)) {
				keys = append(keys, sources.ForeignKey{Columns: k.Columns, Parent: parent, Refers: k.Refers})
			}
		}
	}
	return keys
}

// ExactKinds leaves out text, which a collation may take for equal, and whatever has a scale.
func (c schema) ExactKinds(t sources.Table, column string) []sources.Kind {
	h := c.graph.h
	declared, _ := h.def(h.server.fold(t)).Column(column)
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
