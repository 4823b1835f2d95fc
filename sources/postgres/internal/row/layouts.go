package row

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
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
		if ls.watches.HaveJoins() {
			described = append(described, latest.Describe(t))
		}
	}
	if ls.watches.HaveJoins() {
		ls.schema = sources.NewDescribed(described)
	}
}

// Schema is nil unless a watch is InJoin.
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

// tablesOf returns the watched tables in which the rows of a relation show:
//   - Those of which the catalogue has it as a member.
//   - The one that it names itself, if the catalogue does not know it by that name.
//   - If it is gone, each partitioned table with its columns, since it may have been made and dropped unseen.
func (ls *Layouts) tablesOf(ctx context.Context, r *pglogrepl.RelationMessage) (names []sources.Table, err error) {
	exists := true
	if ls.owners[r.RelationID] == nil {
		exists, err = ls.investigate(ctx, r.RelationID)
	}
	owners := ls.owners[r.RelationID]
	if owners == nil {
		ls.watcher.Strayed(r.RelationID)
	}
	for _, t := range owners {
		names = append(names, t.Name)
	}

	own := sources.Table{DB: r.Namespace, Name: r.RelationName}
	hasRenamed := func(t *catalog.Table) bool {
		return slices.ContainsFunc(t.Members, func(m catalog.Member) bool { return m.OID == r.RelationID && m.Name != own })
	}
	watched := own.Name != "" && ls.watches.Cover(own)
	unknownByName := owners == nil || slices.ContainsFunc(owners, hasRenamed)
	if watched && unknownByName && !slices.Contains(names, own) {
		names = append(names, own)
	}

	for _, t := range ls.catalog.Tables {
		if !exists && t.Root().Kind == catalog.Partitioned && t.Name != own && hasColumns(t, r) {
			names = append(names, t.Name)
		}
	}
	return names, err
}

// investigate asks about a relation that the catalogue lacks, and reads the catalogue again if it should have it.
func (ls *Layouts) investigate(ctx context.Context, oid uint32) (exists bool, err error) {
	lineage, err := ls.watcher.Lineage(ctx, oid)
	if err == nil && slices.ContainsFunc(lineage, ls.watches.Cover) {
		err = ls.watcher.Look(ctx)
		ls.Refresh()
	}
	return lineage != nil, err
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

// newLayout takes the table's definition, which is nil if it is gone.
func (ls *Layouts) newLayout(ctx context.Context, r *pglogrepl.RelationMessage, name sources.Table, t *catalog.Table) (*Layout, error) {
	watch, _ := ls.watches.For(name)
	remedy := "; run ALTER TABLE " + catalog.Quote(sources.Table{DB: r.Namespace, Name: r.RelationName}) + " REPLICA IDENTITY FULL"
	l := &Layout{
		Table:      name,
		columns:    r.Columns,
		compares:   watch.Changed,
		zone:       ls.zone,
		noOldValue: sqlvalue.Unknown("the log lacks its old value" + remedy),
		noNewValue: sqlvalue.Unknown("the log leaves out a large value that has not changed" + remedy),
	}
	for _, c := range r.Columns {
		l.keyed = append(l.keyed, IsInIdentity(c))
	}
	if t != nil {
		l.adapt(t, r.RelationID)
	}
	if t != nil && watch.InJoin {
		l.linked = linkedColumns(ls.catalog, t)
	}
	for _, name := range slices.Concat(watch.Fields, l.linked) {
		f := field{Field: l.find(name)}
		if f.Column >= 0 {
			var err error
			f.of, err = ls.types.Resolve(ctx, r.Columns[f.Column].DataType)
			if err != nil {
				return nil, err
			}
		}
		l.fields = append(l.fields, f)
	}
	return l, nil
}
