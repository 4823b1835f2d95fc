package row

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
)

// Layouts knows, for each relation of one connection, the watched tables in which its rows show.
// It goes by today's catalogue: a relation that has since joined or left a table is a gap for that.
type Layouts struct {
	watches sources.Watches
	zone    *time.Location
	reader  catalog.Reader
	watcher *catalog.Watcher

	relations map[uint32]*pglogrepl.RelationMessage
	// The rest holds for as long as catalog is the latest.
	catalog *catalog.Catalog
	owners  map[uint32][]*catalog.Table
	known   map[uint32][]*Layout
	schema  sources.Schema
}

// NewLayouts returns Layouts that print instants in a zone. The Watcher must have looked.
func NewLayouts(watches sources.Watches, zone *time.Location, reader catalog.Reader, watcher *catalog.Watcher) *Layouts {
	ls := &Layouts{watches: watches, zone: zone, reader: reader, watcher: watcher, relations: map[uint32]*pglogrepl.RelationMessage{}}
	ls.Refresh()
	return ls
}

// Refresh takes the latest catalogue.
func (ls *Layouts) Refresh() {
	latest := ls.watcher.Latest()
	if latest == ls.catalog {
		return
	}
	ls.catalog, ls.owners, ls.known = latest, map[uint32][]*catalog.Table{}, map[uint32][]*Layout{}
	var described []sources.TableInfo
	for _, t := range latest.Tables {
		for _, m := range t.Members {
			ls.owners[m.OID] = append(ls.owners[m.OID], t)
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

// Of returns a Layout for each watched table of a relation.
func (ls *Layouts) Of(ctx context.Context, oid uint32) ([]*Layout, error) {
	if layouts, known := ls.known[oid]; known {
		return layouts, nil
	}
	r := ls.relations[oid]
	if r == nil {
		return nil, fmt.Errorf("the server sent a row of relation %d before its definition", oid)
	}
	names, err := ls.tablesOf(ctx, r)
	if err != nil {
		return nil, err
	}
	layouts := make([]*Layout, len(names))
	for i, name := range names {
		if layouts[i], err = ls.newLayout(ctx, r, name, ls.catalog.Table(name)); err != nil {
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
		var isPart bool
		exists, isPart, err = ls.reader.Whereabouts(ctx, r.RelationID)
		if err == nil && exists && (isPart || ls.watches.Cover(own)) { // it may be newer than the catalogue
			err = ls.watcher.Look(ctx)
			ls.Refresh()
		}
	}
	owners := ls.owners[r.RelationID]
	for _, t := range owners {
		names = append(names, t.Name)
	}
	isRenamed := func(t *catalog.Table) bool {
		return slices.ContainsFunc(t.Members, func(m catalog.Member) bool { return m.OID == r.RelationID && m.Name != own })
	}
	if ls.watches.Cover(own) && !slices.Contains(names, own) && (owners == nil || slices.ContainsFunc(owners, isRenamed)) {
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

func hasColumns(t *catalog.Table, r *pglogrepl.RelationMessage) bool {
	return !slices.ContainsFunc(r.Columns, func(c *pglogrepl.RelationMessageColumn) bool { _, has := t.Column(c.Name); return !has })
}
