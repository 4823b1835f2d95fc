package cascade

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
)

const (
	// perQuery is how many parents, or texts, one query asks about.
	perQuery = 200
	// maxPrefetch is how many rows are read ahead for one event.
	maxPrefetch = 20_000
)

var errNoSnapshot = errors.New("no snapshot is older than it, as after an outage")

// children returns the rows that referred to values through e, just before now.
func (tr *Tracker) children(ctx context.Context, e *schema.Edge, values []sources.Value, limit int) ([]*sources.Known, error) {
	j, err := tr.journalFor(e, values)
	if err != nil {
		return nil, err
	}
	keys, err := tr.matchKeys(ctx, e, [][]sources.Value{values})
	if err != nil {
		return nil, err
	}
	m := move{e, keys[0]}
	older, fetched := tr.fetched[m]
	if !fetched && !j.whole {
		older, err = tr.fetch(e, j, [][]sources.Value{values}, limit)
		if err != nil {
			return nil, err
		}
	}
	written, err := tr.indexOf(ctx, j, e)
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
	if tr.isApproximate() { // so versions pile up, and each cascade would double them
		rows = distinct(rows)
	}
	if len(rows) > limit {
		return nil, errTooMany
	}
	// Texts that differ only in their spaces at the end match here, and on some servers do not.
	parent := identify(values)
	if slices.ContainsFunc(rows, func(row *sources.Known) bool { return identify(pick(row, e.Columns)) != parent }) {
		tr.approximate()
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
func (tr *Tracker) journalFor(e *schema.Edge, values []sources.Value) (*journal, error) {
	j := tr.journals[e.Child]
	switch {
	case tr.opts.Age == 0:
		return nil, errors.New("snapshots are turned off")
	case j == nil, !j.whole && !tr.snapshots.current.isLaterThan(j.opened):
		return nil, errNoSnapshot
	case !exact(values):
		return nil, errors.New("the parent's key cannot be read from the log")
	}
	for i, name := range e.Columns {
		child, _ := e.ChildDef.Column(name)
		parent, _ := e.ParentDef.Column(e.Refers[i])
		if child.HasLabels() && !slices.Equal(child.Args, parent.Args) { // which are compared by number
			return nil, errors.New("the two columns have different labels")
		}
	}
	return j, nil
}

// fetch reads the children of parents from the snapshot, by the foreign key's index.
func (tr *Tracker) fetch(e *schema.Edge, j *journal, parents [][]sources.Value, limit int) ([]*sources.Known, error) {
	// A rule may name a column that the table lacks, which is a gap for that rule alone.
	fields := slices.DeleteFunc(slices.Clone(j.columns), func(name string) bool {
		column, _, _ := strings.Cut(name, ".")
		_, exists := e.ChildDef.Column(column)
		return !exists
	})
	rows, err := tr.snapshots.current.rows.Children(e, fields, parents, limit+1)
	switch {
	case errors.Is(err, ErrRedefined):
		tr.restart(j)
		return nil, err
	case err != nil:
		tr.restart(j)
		tr.opts.Logger.Warn("cannot read the snapshot", "table", e.Child.String(), "error", err)
		return nil, errors.New("the snapshot cannot be read")
	case len(rows) > limit:
		return nil, errTooMany
	}
	children := make([]*sources.Known, len(rows))
	for i, row := range rows {
		children[i] = &sources.Known{Columns: fields, Values: row}
	}
	return children, nil
}

// prefetch reads what many steps will ask for in few queries. Whatever it fails to read is
// asked for again, and fails there.
func (tr *Tracker) prefetch(ctx context.Context, steps []Step) {
	room := maxPrefetch
	for levels := [][]Step{steps}; len(levels) > 0; levels = levels[1:] {
		for _, e := range tr.graph.From[levels[0][0].Table] {
			var next []Step
			for batch := range slices.Chunk(levels[0], perQuery) {
				more, ok := tr.prefetchBatch(ctx, e, batch, room)
				if !ok {
					break
				}
				next = append(next, more...)
				room -= len(more)
			}
			if len(next) > 0 {
				levels = append(levels, next)
			}
		}
	}
}

// prefetchBatch reads, in one query, up to room children that some steps reach through e. It returns what becomes of them.
func (tr *Tracker) prefetchBatch(ctx context.Context, e *schema.Edge, batch []Step, room int) (next []Step, ok bool) {
	var parents [][]sources.Value
	var causes []Step
	var j *journal
	for _, st := range batch {
		if action, values := st.sets(e); action != "" {
			var err error
			j, err = tr.journalFor(e, values)
			if err != nil || j.whole {
				return nil, false
			}
			parents = append(parents, values)
			causes = append(causes, st)
		}
	}
	if j == nil {
		return nil, true
	}
	rows, err := tr.fetch(e, j, parents, room)
	for _, row := range rows {
		parents = append(parents, pick(row, e.Columns))
	}
	keys, weighErr := tr.matchKeys(ctx, e, parents)
	if err != nil || weighErr != nil {
		return nil, false
	}
	byKey := map[string][]*sources.Known{}
	for i, row := range rows {
		key := keys[len(causes)+i]
		byKey[key] = append(byKey[key], row)
	}
	if tr.fetched == nil {
		tr.fetched = map[move][]*sources.Known{}
	}
	for i, st := range causes {
		if _, done := tr.fetched[move{e, keys[i]}]; done {
			continue
		}
		tr.fetched[move{e, keys[i]}] = byKey[keys[i]]
		for _, row := range byKey[keys[i]] {
			next = append(next, st.into(e, e.Action(st.deleted(), st.Changed), row))
		}
	}
	return next, true
}

// indexOf brings the index of a journal by e's columns up to date.
func (tr *Tracker) indexOf(ctx context.Context, j *journal, e *schema.Edge) (*index, error) {
	if j.byEdge == nil {
		j.byEdge = map[*schema.Edge]*index{}
	}
	if j.byEdge[e] == nil {
		j.byEdge[e] = &index{entries: map[string][]int{}}
	}
	ix := j.byEdge[e]
	var places []int
	var tuples [][]sources.Value
	for i := ix.covers; i < len(j.entries); i++ {
		if row := j.entries[i].row; row != nil {
			places = append(places, i)
			tuples = append(tuples, pick(row, e.Columns))
		}
	}
	if slices.ContainsFunc(tuples, func(values []sources.Value) bool { return !exact(values) }) {
		return nil, errors.New("the key of a child cannot be read from the log")
	}
	keys, err := tr.matchKeys(ctx, e, tuples)
	if err != nil {
		return nil, err
	}
	for i, key := range keys {
		ix.entries[key] = append(ix.entries[key], places[i])
	}
	ix.covers = len(j.entries)
	return ix, nil
}
