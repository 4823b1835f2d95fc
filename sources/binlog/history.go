package binlog

import (
	"context"
	"iter"
	"maps"
	"reflect"
	"slices"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// A history knows the definitions of tables at a session's position. It follows them
// through DDL, and checks them against sightings once it has come to where those were made.
type history struct {
	src    *Source
	server server

	sure ddl.Schema
	// listed says that sure has every watched table that the user may see.
	listed bool
	// pending holds the latest sighting of each table, and queue all, oldest first.
	pending map[sources.Table]*sighting
	queue   []*sighting
	// ids holds the id under which each table was last mapped. It changes with any DDL.
	ids map[sources.Table]uint64

	// unsaved says that sure may have changed since the last position.
	unsaved bool
	graph   *graph // nil when outdated
}

// A sighting is what the catalogue said. It holds at a point, unless DDL comes before that.
type sighting struct {
	at point
	// defs has nil for a table that is gone, and lacks one that may not be read.
	defs map[sources.Table]*ddl.Table
	// lists says that every watched table was looked for.
	lists bool
}

// openHistory starts from what was known, and sights every table that matters.
func (s *Source) openHistory(ctx context.Context, v server, known ddl.Schema, listed bool) (*history, error) {
	h := &history{src: s, server: v, sure: ddl.Schema{}, listed: listed, pending: map[sources.Table]*sighting{}, ids: map[sources.Table]uint64{}}
	maps.Copy(h.sure, known)
	all, err := s.listAll(ctx, false)
	if err != nil {
		return nil, err
	}
	tables := slices.Collect(maps.Keys(known))
	for _, t := range all {
		if name := v.fold(t.table); t.merge || !t.view && h.watches(name) {
			tables = append(tables, name)
		}
	}
	if err := h.sight(ctx, tables); err != nil {
		return nil, err
	}
	h.queue[0].lists = true
	return h, nil
}

func (h *history) spellings(t sources.Table) []sources.Table {
	return spellings(h.src.opts.Watches, t, h.server.foldsNames())
}

func (h *history) watches(t sources.Table) bool {
	return h.src.opts.Watches.Cover(t) || h.server.foldsNames() && len(h.spellings(t)) > 0
}

// sighted returns the definition that the catalogue gave for a point that is still ahead.
func (h *history) sighted(t sources.Table) *ddl.Table {
	if s := h.pending[t]; s != nil {
		return s.defs[t]
	}
	return nil
}

// def returns the definition of t, or where that is not known, the later one as a guess.
func (h *history) def(t sources.Table) *ddl.Table {
	switch def, exists := h.sure[t]; {
	case def != nil:
		return def
	case !exists && h.lacks(t):
		return nil
	}
	return h.sighted(t)
}

// lacks reports whether sure would have t if it existed and could be seen.
func (h *history) lacks(t sources.Table) bool { return h.listed && h.watches(t) }

// sight asks the catalogue about tables, and about the unknown ones that they refer to.
func (h *history) sight(ctx context.Context, tables []sources.Table) error {
	s := &sighting{defs: map[sources.Table]*ddl.Table{}}
	asked := map[sources.Table]bool{}
	for len(tables) > 0 {
		var fresh []sources.Table
		for _, t := range tables {
			if !asked[t] {
				asked[t], fresh = true, append(fresh, t)
			}
		}
		defs, err := h.src.readDefinitions(ctx, h.server, fresh)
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
	s.at, err = present(ctx, h.src.db, h.server)
	h.queue = append(h.queue, s)
	return err
}

// note takes what a sighting says of t, and returns the unknown tables that t refers to.
func (h *history) note(s *sighting, t sources.Table) []sources.Table {
	def, seen := s.defs[t]
	delete(h.pending, t)
	if seen {
		h.pending[t] = s
	}
	if h.sure[t] == nil { // so the sighting is what counts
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

// outdate sights again what the effects of a statement have touched.
func (h *history) outdate(ctx context.Context, effects []ddl.Effect) error {
	related := h.related()
	maps.Copy(related, h.currentGraph().tables)
	var tables []sources.Table
	for _, e := range effects {
		if related[e.Table] || h.pending[e.Table] != nil || e.Table.Name != "" && h.watches(e.Table) {
			tables = append(tables, e.Table)
		}
		if e.Table.Name != "" && !e.Renames {
			continue
		}
		touched := func(t sources.Table) bool { return e.Covers(t) || slices.Contains(referred(h.sighted(t)), e.Table) }
		for _, known := range []iter.Seq[sources.Table]{maps.Keys(related), maps.Keys(h.sure), maps.Keys(h.pending)} {
			for t := range known {
				if touched(t) && (related[t] || h.watches(t)) {
					tables = append(tables, t)
				}
			}
		}
	}
	h.unsaved, h.graph = true, nil
	if len(tables) == 0 {
		return nil
	}
	return h.sight(ctx, tables)
}

// related returns the watched tables that refer to others, the MERGE tables, and all
// that those refer to. It runs for each DDL, so it does little for any other table.
func (h *history) related() map[sources.Table]bool {
	related := map[sources.Table]bool{}
	var add func(sources.Table)
	add = func(t sources.Table) {
		if !related[t] {
			related[t] = true
			for _, other := range referred(h.def(t)) {
				add(other)
			}
		}
	}
	consider := func(t sources.Table, def *ddl.Table) {
		if def != nil && (def.Union != nil || len(def.Keys) > 0 && h.watches(t)) {
			add(t)
		}
	}
	for t, def := range h.sure {
		consider(t, def)
	}
	for t := range h.pending {
		consider(t, h.def(t))
	}
	return related
}

// confirm adopts the sightings that the position has reached. Where one shows that a
// table was changed outside the log, what was read of it may have been wrong.
func (s *session) confirm() {
	h := s.history
	for ; len(h.queue) > 0 && s.at.reached(h.queue[0].at); h.queue = h.queue[1:] {
		seen := h.queue[0]
		for t, actual := range seen.defs {
			if h.pending[t] == seen {
				s.adopt(t, actual)
			}
		}
		h.listed, h.unsaved = h.listed || seen.lists, h.unsaved || seen.lists
	}
	if len(h.queue) == 0 {
		s.at.Unsure = nil
	}
	if s.at.Narrowed != nil && s.at.reached(*s.at.Narrowed) {
		s.at.Narrowed = nil
	}
}

func (s *session) adopt(t sources.Table, actual *ddl.Table) {
	h := s.history
	believed := h.def(t)
	_, unsure := s.at.Unsure[tableKey(t)]
	delete(s.at.Unsure, tableKey(t))
	delete(h.pending, t)
	h.unsaved = h.unsaved || h.sure[t] == nil
	switch {
	case actual == nil:
		delete(h.sure, t)
	case reflect.DeepEqual(believed, actual):
		h.sure[t] = believed
		return
	default:
		h.sure[t] = actual
		if unsure && believed != nil && !believed.ReadsAs(actual) {
			s.gap(sources.GapIncomplete, t, "its columns were changed outside the log, and rows were read by the old ones; "+adviceMetadata)
		}
	}
	h.unsaved, h.graph = true, nil
	unlogged := func(k ddl.ForeignKey) bool {
		return k.Acts() && (believed == nil || !slices.ContainsFunc(believed.Keys, k.Like))
	}
	if actual != nil && slices.ContainsFunc(actual.Keys, unlogged) {
		s.cascadeGap(t, "it has a foreign key that the log never showed; what that has cascaded is not known")
	}
}
