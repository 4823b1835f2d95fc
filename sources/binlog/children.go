package binlog

import (
	"errors"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

const (
	// perQuery is how many parents, or texts, one query asks about.
	perQuery = 200
	// maxPrefetch is how many rows are read ahead for one event.
	maxPrefetch = 20_000
)

// children returns the rows that referred to values through e, just before now.
func (s *session) children(e *edge, values []sources.Value, limit int) ([]*sources.Known, error) {
	j, err := s.journalFor(e, values)
	if err != nil {
		return nil, err
	}
	keys, err := s.matchKeys(e, [][]sources.Value{values})
	if err != nil {
		return nil, err
	}
	m := move{e, keys[0]}
	older, fetched := s.past.fetched[m]
	if !fetched && !j.whole {
		older, err = s.fetch(e, j, [][]sources.Value{values}, limit)
		if err != nil {
			return nil, err
		}
	}
	written, err := s.indexOf(j, e)
	if err != nil {
		return nil, err
	}
	var rows []*sources.Known
	for _, row := range older {
		if !j.supersedes(j.id(row), -1) {
			rows = append(rows, row)
		}
	}
	for _, i := range written.entries[m.what] {
		if !j.supersedes(j.entries[i].id, i) {
			rows = append(rows, j.entries[i].row)
		}
	}
	if s.past.blurred() { // so versions pile up, and each cascade would double them
		rows = distinct(rows)
	}
	if len(rows) > limit {
		return nil, errTooMany
	}
	// Texts that differ only in their spaces at the end match here, and on some servers do not.
	parent := identify(values)
	if slices.ContainsFunc(rows, func(row *sources.Known) bool { return identify(pick(row, e.Columns)) != parent }) {
		s.past.blur()
	}
	return rows, nil
}

func distinct(rows []*sources.Known) []*sources.Known {
	seen := map[string]bool{}
	return slices.DeleteFunc(rows, func(row *sources.Known) bool {
		id := identify(row.Values)
		repeated := seen[id]
		seen[id] = true
		return repeated
	})
}

// journalFor returns the journal of e's child, if the children of values can be found.
func (s *session) journalFor(e *edge, values []sources.Value) (*journal, error) {
	j, sn := s.past.journals[e.child], s.past.current
	switch {
	case s.opts.SnapshotAge == 0:
		return nil, errors.New("snapshots are turned off")
	case j == nil, !j.whole && (!sn.alive() || sn.generation <= j.opened):
		return nil, errNoSnapshot
	case !exact(values):
		return nil, errors.New("the parent's key cannot be read from the log")
	}
	for i, name := range e.Columns {
		child, _ := e.def.Column(name)
		parent, _ := s.history.def(e.parent()).Column(e.Refers[i])
		if child.HasLabels() && !slices.Equal(child.Args, parent.Args) { // which are compared by number
			return nil, errors.New("the two columns have different labels")
		}
	}
	return j, nil
}

// fetch reads the children of parents from the snapshot, by the foreign key's index.
func (s *session) fetch(e *edge, j *journal, parents [][]sources.Value, limit int) ([]*sources.Known, error) {
	// A rule may name a column that the table lacks, which is a gap for that rule alone.
	fields := slices.DeleteFunc(slices.Clone(j.columns), func(name string) bool {
		column, _, _ := strings.Cut(name, ".")
		_, exists := e.def.Column(column)
		return !exists
	})
	q := selectAny(sources.Query{Table: e.child, Match: e.Columns, Fields: fields, Limit: limit + 1}, parents)
	q.Limit++ // so that the result is read to its end, which keeps the connection
	rows, err := s.read(e.child, q)
	if len(rows) > limit {
		return nil, errTooMany
	}
	children := make([]*sources.Known, len(rows))
	for i, row := range rows {
		children[i] = &sources.Known{Columns: fields, Values: row}
	}
	for i, name := range fields {
		c, _ := e.def.Column(name)
		markDeclared(rows, i, c.Type)
	}
	return children, err
}

// prefetch reads what many steps will ask for in few queries. Whatever it fails to read is
// asked for again, and fails there.
func (s *session) prefetch(g *graph, steps []step) {
	room := maxPrefetch
	for levels := [][]step{steps}; len(levels) > 0; levels = levels[1:] {
		for _, e := range g.from[levels[0][0].table] {
			var next []step
			for batch := range slices.Chunk(levels[0], perQuery) {
				more, ok := s.prefetchBatch(e, batch, room)
				if !ok {
					break
				}
				next, room = append(next, more...), room-len(more)
			}
			if len(next) > 0 {
				levels = append(levels, next)
			}
		}
	}
}

func (s *session) prefetchBatch(e *edge, batch []step, room int) (next []step, ok bool) {
	var parents [][]sources.Value
	var causes []step
	var j *journal
	for _, st := range batch {
		if action, values := st.sets(e); action != "" {
			var err error
			j, err = s.journalFor(e, values)
			if err != nil || j.whole {
				return nil, false
			}
			parents, causes = append(parents, values), append(causes, st)
		}
	}
	if j == nil {
		return nil, true
	}
	rows, err := s.fetch(e, j, parents, room)
	for _, row := range rows {
		parents = append(parents, pick(row, e.Columns))
	}
	keys, weighErr := s.matchKeys(e, parents)
	if err != nil || weighErr != nil {
		return nil, false
	}
	byKey := map[string][]*sources.Known{}
	for i, row := range rows {
		key := keys[len(causes)+i]
		byKey[key] = append(byKey[key], row)
	}
	if s.past.fetched == nil {
		s.past.fetched = map[move][]*sources.Known{}
	}
	for i, st := range causes {
		if _, done := s.past.fetched[move{e, keys[i]}]; done {
			continue
		}
		s.past.fetched[move{e, keys[i]}] = byKey[keys[i]]
		for _, row := range byKey[keys[i]] {
			next = append(next, st.into(e, e.action(st.deleted(), st.changed), row))
		}
	}
	return next, true
}

// indexOf brings the index of a journal by e's columns up to date.
func (s *session) indexOf(j *journal, e *edge) (*index, error) {
	if j.byEdge == nil {
		j.byEdge = map[*edge]*index{}
	}
	if j.byEdge[e] == nil {
		j.byEdge[e] = &index{entries: map[string][]int{}}
	}
	ix := j.byEdge[e]
	var places []int
	var tuples [][]sources.Value
	for i := ix.covers; i < len(j.entries); i++ {
		if row := j.entries[i].row; row != nil {
			places, tuples = append(places, i), append(tuples, pick(row, e.Columns))
		}
	}
	if slices.ContainsFunc(tuples, func(values []sources.Value) bool { return !exact(values) }) {
		return nil, errors.New("the key of a child cannot be read from the log")
	}
	keys, err := s.matchKeys(e, tuples)
	if err != nil {
		return nil, err
	}
	for i, key := range keys {
		ix.entries[key] = append(ix.entries[key], places[i])
	}
	ix.covers = len(j.entries)
	return ix, nil
}
