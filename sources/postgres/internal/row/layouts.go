package row

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/value"
)

// Layouts knows, for each relation of one connection, the watched tables in which its rows show.
// It goes by today's catalogue: a relation that has since joined or left a table is a gap for that.
type Layouts struct {
	watches sources.Watches
	zone    *time.Location
	types   *value.Types
	watcher *catalog.Watcher

	relations map[uint32]*pglogrepl.RelationMessage
	// The rest holds for as long as catalog is the latest.
	catalog *catalog.Catalog
	owners  map[uint32][]*catalog.Table
	known   map[uint32][]*Layout
	schema  sources.Schema
}

// NewLayouts returns Layouts that print instants in a zone. The Watcher must have looked.
func NewLayouts(watches sources.Watches, zone *time.Location, types *value.Types, watcher *catalog.Watcher) *Layouts {
	ls := &Layouts{watches: watches, zone: zone, types: types, watcher: watcher, relations: map[uint32]*pglogrepl.RelationMessage{}}
	ls.Refresh()
	return ls
}

// Refresh takes the latest catalogue.
func (ls *Layouts) Refresh() {
	latest := ls.watcher.Latest()
	if latest == ls.catalog {
		return
	}
	ls.catalog = latest
	ls.owners = map[uint32][]*catalog.Table{}
	ls.known = map[uint32][]*Layout{}
	var described []sources.TableInfo
	for _, t := range latest.Tables {
		for _, m := range t.Members {
			for _, oid := range []uint32{m.OID, m.SentAs} {
				if oid != 0 && !slices.Contains(ls.owners[oid], t) {
					ls.owners[oid] = append(ls.owners[oid], t)
				}
			}
		}
		if ls.watches.Joined() {
			described = append(described, latest.Describe(t))
		}
	}
	if ls.watches.Joined() {
		ls.schema = sources.NewDescribed(described)
	}
}

// Schema is nil unless a watch is Joined.
func (ls *Layouts) Schema() sources.Schema { return ls.schema }

// Define takes the definition that comes before a relation's first row, and again after DDL.
func (ls *Layouts) Define(r *pglogrepl.RelationMessage) {
	ls.relations[r.RelationID] = r
	delete(ls.known, r.RelationID)
}

// Undefine takes a definition that cannot be read.
func (ls *Layouts) Undefine(oid uint32) {
	delete(ls.relations, oid)
	delete(ls.known, oid)
}

// IsStrange reports whether Of would have to ask the database what a relation is.
func (ls *Layouts) IsStrange(oid uint32) bool {
	_, known := ls.known[oid]
	return !known && ls.owners[oid] == nil
}

// Of returns a Layout for each watched table of a relation. Without its definition, all their values are unknown.
func (ls *Layouts) Of(ctx context.Context, oid uint32) ([]*Layout, error) {
	if layouts, known := ls.known[oid]; known {
		return layouts, nil
	}
	r := cmp.Or(ls.relations[oid], &pglogrepl.RelationMessage{RelationID: oid})
	names, err := ls.tablesOf(ctx, r)
	if err != nil {
		return nil, err
	}
	layouts := make([]*Layout, len(names))
	for i, name := range names {
		layouts[i], err = ls.newLayout(ctx, r, name, ls.catalog.Table(name))
		if err != nil {
			return nil, err
		}
	}
	ls.known[oid] = layouts
	return layouts, nil
}

func (ls *Layouts) tablesOf(ctx context.Context, r *pglogrepl.RelationMessage) (names []sources.Table, err error) {
	own := sources.Table{DB: r.Namespace, Name: r.RelationName}
	exists := true
	if ls.owners[r.RelationID] == nil {
		var lineage []sources.Table
		lineage, err = ls.watcher.Lineage(ctx, r.RelationID)
		exists = lineage != nil
		if err == nil && slices.ContainsFunc(lineage, ls.watches.Cover) { // it is newer than the catalogue
			err = ls.watcher.Look(ctx)
			ls.Refresh()
		}
	}
	owners := ls.owners[r.RelationID]
	if owners == nil {
		ls.watcher.Strayed(r.RelationID)
	}
	for _, t := range owners {
		names = append(names, t.Name)
	}
	isRenamed := func(t *catalog.Table) bool {
		return slices.ContainsFunc(t.Members, func(m catalog.Member) bool { return m.OID == r.RelationID && m.Name != own })
	}
	if own.Name != "" && ls.watches.Cover(own) && !slices.Contains(names, own) && (owners == nil || slices.ContainsFunc(owners, isRenamed)) {
		names = append(names, own)
	}
	for _, t := range ls.catalog.Tables {
		// A partition that was made and dropped unseen is known only by its columns.
		if !exists && t.Root().Kind == catalog.Partitioned && t.Name != own && hasColumns(t, r) {
			names = append(names, t.Name)
		}
	}
	return names, err
}

// hasColumns reports whether a relation has just those of t, as a partition must. The log may leave out generated ones.
func hasColumns(t *catalog.Table, r *pglogrepl.RelationMessage) bool {
	found := 0
	for _, c := range t.Columns {
		switch {
		case slices.ContainsFunc(r.Columns, func(logged *pglogrepl.RelationMessageColumn) bool { return logged.Name == c.Name }):
			found++
		case c.Generated == "":
			return false
		}
	}
	return found == len(r.Columns)
}
