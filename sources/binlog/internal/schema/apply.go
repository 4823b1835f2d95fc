package schema

import (
	"context"
	"slices"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// Applied is what a statement has done. Its tables are named as the Graph before it knew them.
type Applied struct {
	ddl.Statement
	// Misread are the gaps for having used definitions from after the statement.
	Misread []sources.Gap
	// Seen holds the definitions that it has left, as the watches spell their tables.
	Seen []sources.TableInfo
}

// Apply follows a statement that comes next after a position, whose doubts it settles.
func (h *History) Apply(ctx context.Context, text string, c ddl.Context, at *position.Position) (Applied, error) {
	before := h.Graph()
	var guessed []sources.Table
	for t := range h.pending {
		if h.sure[t] == nil && h.Definition(t) != nil {
			guessed = append(guessed, t)
		}
	}
	c.Absent = func(t sources.Table) bool { return h.lacks(t) && h.catalog.MaySee(ctx, t) }
	a := Applied{Statement: h.sure.Apply(text, c)}
	if a.Reprograms { // a trigger may have shown a table to be a copy
		h.unsaved = true
		h.cuttingOver = true
	}
	if a.Write != nil || len(a.Effects) == 0 {
		return a, nil
	}
	for _, e := range a.Effects {
		a.Misread = append(a.Misread, h.misreadBefore(e, before, guessed, at)...)
	}
	if err := h.outdate(ctx, a.Effects); err != nil {
		return a, err
	}
	for _, e := range a.Effects {
		if e.Table.Name == "" {
			continue
		}
		for _, name := range h.scope.spellings(e.Table) {
			a.Seen = append(a.Seen, sources.TableInfo{Table: name, Columns: columnsOf(h.Definition(e.Table))})
		}
	}
	return a, nil
}

// misreadBefore returns the gaps for having guessed at definitions by a catalogue that was read after e.
func (h *History) misreadBefore(e ddl.Effect, g *Graph, guessed []sources.Table, at *position.Position) (gaps []sources.Gap) {
	for key := range at.Unsure {
		t := position.TableOf(key)
		wasGuessed := slices.Contains(guessed, t) || h.sure[t] == nil
		if e.Reshapes && e.Covers(t) && wasGuessed {
			gaps = append(gaps, misread(t, "rows were read with column names from after a later DDL"))
			delete(at.Unsure, key)
		}
	}
	for _, t := range guessed {
		refers := slices.ContainsFunc(g.Into[t], func(in *Edge) bool { return in.ParentTable() == e.Table })
		dropsOwnKey := e.DropsKey && e.Table == t
		if dropsOwnKey || (e.Renames && refers) {
			gaps = append(gaps, g.CascadeGaps(t, "a foreign key was dropped or renamed; what it cascaded before that is not known")...)
		}
	}
	return gaps
}

// Vacant returns the gaps of the online schema changes that have not finished their cut-over by some time of the log.
func (h *History) Vacant(now time.Time) (gaps []sources.Gap) {
	if h.cuttingOver && !now.IsZero() {
		gaps, h.cuttingOver = h.sure.Vacant(now)
		h.unsaved = h.unsaved || len(gaps) > 0
	}
	return gaps
}
