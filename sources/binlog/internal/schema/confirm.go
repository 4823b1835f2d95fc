package schema

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// Confirm adopts the reads of the catalogue that a position has reached, and clears its doubts.
// Where one shows that a table was changed outside the log, what was read of it may have been wrong.
func (h *History) Confirm(at *position.Position) (gaps []sources.Gap) {
	for ; len(h.queue) > 0 && at.Reached(h.queue[0].at); h.queue = h.queue[1:] {
		read := h.queue[0]
		for t, actual := range read.defs {
			if h.pending[t] == read {
				_, unsure := at.Unsure[position.TableKey(t)]
				delete(at.Unsure, position.TableKey(t))
				gaps = append(gaps, h.adopt(t, actual, unsure)...)
			}
		}
		h.listed = h.listed || read.lists
		h.unsaved = h.unsaved || read.lists
	}
	if len(h.queue) == 0 {
		at.Unsure = nil
	}
	return gaps
}

// adopt takes a definition for sure. Unsure says that rows were read by the one that was believed.
func (h *History) adopt(t sources.Table, actual *ddl.Table, unsure bool) (gaps []sources.Gap) {
	believed := h.Definition(t)
	delete(h.pending, t)
	h.unsaved = h.unsaved || h.sure[t] == nil
	if remade(h.sure[t], actual) {
		gaps = append(gaps, sources.Gap{
			Kind:   sources.GapHistory,
			Table:  t,
			Reason: "it was dropped or made anew outside the log, as when a dump is restored",
		})
	}
	if believed != nil && actual != nil && believed.Copy != nil {
		actual = new(*actual)
		actual.Copy = believed.Copy
	}
	switch {
	case actual == nil:
		delete(h.sure, t)
	case reflect.DeepEqual(believed, actual):
		h.sure[t] = believed
		return nil
	default:
		h.sure[t] = actual
		if unsure && believed != nil && !believed.ReadsAs(actual) {
			gaps = append(gaps, misread(t, "its columns were changed outside the log, and rows were read by the old ones"))
		}
	}
	h.changed()
	unlogged := func(k ddl.ForeignKey) bool {
		return k.Acts() && (believed == nil || !slices.ContainsFunc(believed.Keys, k.Like))
	}
	if actual != nil && slices.ContainsFunc(actual.Keys, unlogged) {
		gaps = append(gaps, h.Graph().CascadeGaps(t, "it has a foreign key that the log never showed; what that has cascaded is not known")...)
	}
	return gaps
}

// remade reports whether a table that no logged statement has touched is not the one that it was.
func remade(believed, actual *ddl.Table) bool {
	if believed == nil || believed.Birth == "" {
		return false
	}
	if actual == nil {
		return true
	}
	server, _, _ := strings.Cut(believed.Birth, ",")
	sameServer := strings.HasPrefix(actual.Birth, server+",")
	return sameServer && actual.Birth != believed.Birth
}

// Recheck reads from the catalogue the tables whose ddl.Table.Birth is not what it was.
func (h *History) Recheck(ctx context.Context, births map[sources.Table]string) error {
	var tables []sources.Table
	for t, def := range h.sure {
		if def != nil && def.Birth != births[t] && h.pending[t] == nil && h.scope.covers(t) {
			tables = append(tables, t)
		}
	}
	if len(tables) == 0 {
		return nil
	}
	return h.readCatalog(ctx, tables)
}

func misread(t sources.Table, reason string) sources.Gap {
	return sources.Gap{Kind: sources.GapIncomplete, Table: t, Reason: reason + "; set binlog_row_metadata to FULL"}
}
