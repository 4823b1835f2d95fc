// Package schema knows the definitions of tables at a position in the log, and the ways in
// which a write to one shows in another. It reaches the server only through a Catalog.
package schema

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// A Catalog tells how tables are defined now, which may be later than the events being read.
type Catalog interface {
	// Names lists the tables that the user can see, and says of each whether it is a MERGE table.
	Names(ctx context.Context) (map[sources.Table]bool, error)
	// Definitions has nil for a table that does not exist, and leaves out those that cannot be seen.
	Definitions(ctx context.Context, tables []sources.Table) (map[sources.Table]*ddl.Table, error)
	// Present returns the end of the log.
	Present(ctx context.Context) (position.Point, error)
	// MaySee reports whether a table would be listed if it existed, or all those of a database.
	MaySee(ctx context.Context, t sources.Table) bool
}

// A Scope is the tables that are watched, on a server that may fold their names.
type Scope struct {
	Watches sources.Watches
	Folds   bool
}

func (s Scope) spellings(t sources.Table) []sources.Table { return s.Watches.Spellings(t, s.Folds) }

func (s Scope) covers(t sources.Table) bool {
	return s.Watches.Cover(t) || (s.Folds && len(s.spellings(t)) > 0)
}

// joined returns the table that a foreign key joins its own to, also in the middle of an online schema change.
func (s Scope) joined(k ddl.ForeignKey) sources.Table {
	if original, ok := ddl.Original(k.Parent); ok && !s.covers(sources.Table(k.Parent)) {
		return sources.Table(original)
	}
	return sources.Table(k.Parent)
}

func (s Scope) fold(t sources.Table) sources.Table {
	if s.Folds {
		return sources.Table{DB: strings.ToLower(t.DB), Name: strings.ToLower(t.Name)}
	}
	return t
}

// A History knows the definitions of tables at a position. It follows them through DDL, and
// checks them against reads of the catalogue once it has come to where those were made.
// It is for one goroutine.
type History struct {
	catalog Catalog
	scope   Scope

	// sure holds the tables at the position.
	sure ddl.Schema
	// listed says that sure has every watched table that the user may see.
	listed bool
	// pending holds the latest read of each table, and queue all, oldest first.
	pending map[sources.Table]*catalogRead
	queue   []*catalogRead
	// ids holds the id under which each table was last mapped. It changes with any DDL.
	ids map[sources.Table]uint64

	// unsaved says that sure may have changed since the last position.
	unsaved bool
	// cuttingOver says that a table may have made way for its copy.
	cuttingOver bool
	graph       *Graph // nil when outdated
}

// A catalogRead is what the catalogue said. It holds at a point, unless DDL comes before that.
type catalogRead struct {
	at position.Point
	// defs has nil for a table that is gone, and lacks one that may not be read.
	defs map[sources.Table]*ddl.Table
	// lists says that every watched table was looked for.
	lists bool
}

// Open starts from what was known, and reads from the catalogue every table that matters.
func Open(ctx context.Context, catalog Catalog, scope Scope, known Known) (*History, error) {
	h := &History{
		catalog:     catalog,
		scope:       scope,
		sure:        ddl.Schema{},
		listed:      known.listed,
		cuttingOver: true,
		pending:     map[sources.Table]*catalogRead{},
		ids:         map[sources.Table]uint64{},
	}
	maps.Copy(h.sure, known.tables)
	all, err := catalog.Names(ctx)
	if err != nil {
		return nil, err
	}
	tables := slices.Collect(maps.Keys(known.tables))
	for t, merge := range all {
		if merge || scope.covers(t) {
			tables = append(tables, t)
		}
	}
	slices.SortFunc(tables, sources.Table.Compare)
	if err := h.readCatalog(ctx, tables); err != nil {
		return nil, err
	}
	h.queue[0].lists = true
	return h, nil
}

// pendingDef returns the definition that the catalogue gave for a point that is still ahead.
func (h *History) pendingDef(t sources.Table) *ddl.Table {
	if s := h.pending[t]; s != nil {
		return s.defs[t]
	}
	return nil
}

// Definition returns the definition of t, or where that is not known, the later one as a guess.
func (h *History) Definition(t sources.Table) *ddl.Table {
	switch def, exists := h.sure[t]; {
	case def != nil:
		return def
	case !exists && h.lacks(t):
		return nil
	}
	return h.pendingDef(t)
}

// Candidates returns the definition of t if that is known, and the one that the catalogue
// gave for a point ahead, with that point, if there is such a read.
func (h *History) Candidates(t sources.Table) (sure, later *ddl.Table, at *position.Point) {
	if read := h.pending[t]; read != nil {
		later = read.defs[t]
		at = &read.at
	}
	return h.sure[t], later, at
}

// Distrust notes that t exists, and that its definition is not known.
func (h *History) Distrust(t sources.Table) {
	h.sure[t] = nil
	h.changed()
}

// changed notes that sure has, so that it must be saved, and the graph made anew.
func (h *History) changed() {
	h.unsaved = true
	h.graph = nil
}

// Meet notes a table map. It reads from the catalogue a table that is new or, if its rows depend on
// its definition, one that the server has opened anew: it may have been changed outside the log.
func (h *History) Meet(ctx context.Context, t sources.Table, id uint64, depends bool) error {
	if _, exists := h.sure[t]; !exists {
		h.Distrust(t)
	}
	reopened := h.ids[t] != id
	h.ids[t] = id
	isKnownEnough := h.sure[t] != nil && !depends
	if h.pending[t] != nil || !reopened || isKnownEnough {
		return nil
	}
	return h.readCatalog(ctx, []sources.Table{t})
}

// lacks reports whether sure would have t if it existed and could be seen.
func (h *History) lacks(t sources.Table) bool { return h.listed && h.scope.covers(t) }

// readCatalog asks the catalogue about tables, and about the unknown ones that they refer to.
func (h *History) readCatalog(ctx context.Context, tables []sources.Table) error {
	s := &catalogRead{defs: map[sources.Table]*ddl.Table{}}
	asked := map[sources.Table]bool{}
	for len(tables) > 0 {
		var fresh []sources.Table
		for _, t := range tables {
			if !asked[t] {
				asked[t] = true
				fresh = append(fresh, t)
			}
		}
		defs, err := h.catalog.Definitions(ctx, fresh)
		if err != nil {
			return err
		}
		maps.Copy(s.defs, defs)
		tables = nil
		for _, t := range fresh {
			tables = append(tables, h.note(s, t)...)
		}
	}
	// DDL is logged before it lets go of a table, so none that was seen lies after this.
	var err error
	s.at, err = h.catalog.Present(ctx)
	h.queue = append(h.queue, s)
	return err
}

// note takes what a read says of t, and returns the unknown tables that t refers to.
func (h *History) note(s *catalogRead, t sources.Table) []sources.Table {
	def, seen := s.defs[t]
	delete(h.pending, t)
	if seen {
		h.pending[t] = s
	}
	if h.sure[t] == nil { // so the read is what counts
		h.graph = nil
	}
	if _, exists := h.sure[t]; def != nil && !exists && !h.listed {
		h.sure[t] = nil
	}
	return slices.DeleteFunc(append(referred(def), referred(h.sure[t])...), func(other sources.Table) bool {
		return h.sure[other] != nil || h.pending[other] != nil
	})
}

// referred lists the tables whose writes can show in t.
func referred(t *ddl.Table) (tables []sources.Table) {
	if t == nil {
		return nil
	}
	for _, k := range t.Keys {
		if k.Acts() {
			tables = append(tables, sources.Table(k.Parent))
		}
	}
	for _, member := range t.Union {
		tables = append(tables, sources.Table(member))
	}
	return tables
}

// outdate reads from the catalogue again what the effects of a statement have touched.
func (h *History) outdate(ctx context.Context, effects []ddl.Effect) error {
	related := h.related()
	maps.Copy(related, h.Graph().tables)
	var tables []sources.Table
	for _, e := range effects {
		isWatchedTable := e.Table.Name != "" && h.scope.covers(e.Table)
		if related[e.Table] || h.pending[e.Table] != nil || isWatchedTable {
			tables = append(tables, e.Table)
		}
		if e.Table.Name != "" && !e.Renames {
			continue
		}
		touched := func(t sources.Table) bool { return e.Covers(t) || slices.Contains(referred(h.pendingDef(t)), e.Table) }
		for _, known := range []iter.Seq[sources.Table]{maps.Keys(related), maps.Keys(h.sure), maps.Keys(h.pending)} {
			for t := range known {
				if touched(t) && (related[t] || h.scope.covers(t)) {
					tables = append(tables, t)
				}
			}
		}
	}
	h.changed()
	if len(tables) == 0 {
		return nil
	}
	return h.readCatalog(ctx, tables)
}

// related returns the watched tables that refer to others, the MERGE tables, and all
// that those refer to. It runs for each DDL, so it does little for any other table.
func (h *History) related() map[sources.Table]bool {
	related := map[sources.Table]bool{}
	var add func(sources.Table)
	add = func(t sources.Table) {
		if !related[t] {
			related[t] = true
			for _, other := range referred(h.Definition(t)) {
				add(other)
			}
		}
	}
	consider := func(t sources.Table, def *ddl.Table) {
		if def == nil {
			return
		}
		if def.Union != nil || (len(def.Keys) > 0 && h.scope.covers(t)) {
			add(t)
		}
	}
	for t, def := range h.sure {
		consider(t, def)
	}
	for t := range h.pending {
		consider(t, h.Definition(t))
	}
	return related
}
