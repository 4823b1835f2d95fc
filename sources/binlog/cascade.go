package binlog

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// Most servers do not log the rows that a foreign key changes. This file does what the
// server did, on the rows as they were: a snapshot, and the journal of what came after it.

// maxCascade is how many rows one logged row may change. More are a gap.
const maxCascade = 100_000

var errTooMany = fmt.Errorf("it changed more than %d rows", maxCascade)

// A step is a change to one row, with the columns that cascades need.
type step struct {
	table         sources.Table
	before, after *sources.Known
	// changed lists the columns that an update altered.
	changed []string
}

func (st step) deleted() bool { return st.after == nil }

// sets returns what a step does through e, and the parent's values by which it does so.
func (st step) sets(e *edge) (ddl.Action, []sources.Value) {
	if st.before == nil {
		return "", nil
	}
	values := pick(st.before, e.Refers)
	if slices.ContainsFunc(values, func(v sources.Value) bool { return v.Kind == sources.Null }) {
		return "", nil
	}
	return e.action(st.deleted(), st.changed), values
}

// into returns what an action of e makes of a child.
func (st step) into(e *edge, action ddl.Action, child *sources.Known) step {
	next := step{table: e.child, before: child}
	if action == ddl.Cascade && st.deleted() {
		return next
	}
	next.after = &sources.Known{Columns: child.Columns, Values: slices.Clone(child.Values)}
	for i, name := range child.Columns {
		j := slices.IndexFunc(e.Columns, func(c string) bool { return strings.EqualFold(c, name) })
		column, _, _ := strings.Cut(name, ".")
		switch {
		case j >= 0 && action == ddl.SetNull:
			next.after.Values[i] = sources.Value{Kind: sources.Null}
		case j >= 0 && ddl.Has(st.changed, e.Refers[j]):
			next.after.Values[i] = pick(st.after, e.Refers[j:j+1])[0]
		case e.def.DependsOn(column, e.Columns):
			next.after.Values[i] = sqlvalue.Unknown("it is generated from a column that a foreign key changed")
		default:
			continue
		}
		next.changed = append(next.changed, column)
	}
	return next
}

func pick(row *sources.Known, columns []string) []sources.Value {
	values := make([]sources.Value, len(columns))
	for i, name := range columns {
		values[i] = sqlvalue.Unknown("it was not read")
		if j := slices.Index(row.Columns, name); j >= 0 {
			values[i] = row.Values[j]
		} else if v, ok := row.Value(name); ok {
			values[i] = v
		}
	}
	return values
}

// A walk follows the cascades of one logged row.
type walk struct {
	*session
	graph *graph
	rows  int
	// taken holds the moves that were made, since keys can form a cycle.
	taken map[move]bool
}

type move struct {
	*edge
	what string
}

// followSteps records the rows of one event and, if the server has followed their keys, does so too.
func (s *session) followSteps(steps []step, cascades bool) error {
	g := s.currentGraph()
	defer s.past.endEvent()
	if cascades {
		s.prefetch(g, steps)
	}
	for _, st := range steps {
		s.record(st, true)
		if !cascades || st.before == nil || len(g.from[st.table]) == 0 {
			continue
		}
		w := &walk{session: s, graph: g, taken: map[move]bool{}}
		if err := w.follow(st); err != nil {
			clear(w.taken)
			w.guessAll(st, err)
		}
		if s.out.full() {
			s.tx.progress.events-- // this one is not done
			err := s.flush()
			s.tx.progress.events++
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// first reports whether a move is new.
func (w *walk) first(e *edge, st step, values []sources.Value) bool {
	m := move{e, identify(values)}
	if !st.deleted() {
		m.what += identify(pick(st.after, e.Refers))
	}
	first := !w.taken[m]
	w.taken[m] = true
	return first
}

// follow fails only if there are too many rows.
func (w *walk) follow(st step) error {
	for _, e := range w.graph.from[st.table] {
		action, values := st.sets(e)
		if action == "" || !w.first(e, st, values) {
			continue
		}
		children, err := w.children(e, values, maxCascade-w.rows)
		if errors.Is(err, errTooMany) {
			return err
		} else if err != nil {
			w.guess(e, st, err)
		}
		w.rows += len(children)
		if len(children) > 0 && w.graph.tangled(e.child) {
			w.past.blur()
		}
		watches := w.graph.watches(e.child)
		for _, child := range children {
			next := st.into(e, action, child)
			w.record(next, !w.past.blurred())
			w.yield(next, watches)
			if err := w.follow(next); err != nil {
				return err
			}
		}
	}
	return nil
}

// yield passes a step on as an ordinary change.
func (w *walk) yield(st step, watches []wanted) {
	for _, watch := range watches {
		out := w.target()
		change := sources.Change{Table: watch.Table, Before: pick(st.before, watch.Fields), Linked: watch.linked}
		if !st.deleted() {
			change.After, change.Changed = pick(st.after, watch.Fields), st.changed
		}
		out.changes = append(out.changes, change)
		out.bytes += changeBytes + size(st.before) + size(st.after)
	}
}

func (w *walk) guessAll(st step, why error) {
	for _, e := range w.graph.from[st.table] {
		if action, values := st.sets(e); action != "" && w.first(e, st, values) {
			w.guess(e, st, why)
		}
	}
}

// guess raises gaps for children that cannot be read, with what their parent tells of them.
func (w *walk) guess(e *edge, st step, why error) {
	action, values := st.sets(e)
	for i, name := range e.Columns {
		if c, _ := e.def.Column(name); c.IsText() { // which a child may spell in another way
			values[i] = sqlvalue.Unknown("")
		}
	}
	next := st.into(e, action, &sources.Known{Columns: e.Columns, Values: values})
	w.past.blur()
	rows := []*sources.Known{next.before}
	if !next.deleted() {
		w.past.forget(e.child)
		rows = append(rows, next.after)
	}
	reason := fmt.Sprintf("a write to %s cascades through a foreign key, which is not logged, and %v", st.table, why)
	for _, row := range rows {
		w.raise(sources.Gap{Kind: sources.GapCascade, Table: e.child, Reason: reason, Known: knownPart(row)})
	}
	w.guessAll(next, why)
}

func knownPart(row *sources.Known) *sources.Known {
	var known sources.Known
	for i, v := range row.Values {
		if v.Kind != sources.Unknown {
			known.Columns, known.Values = append(known.Columns, row.Columns[i]), append(known.Values, v)
		}
	}
	if known.Columns == nil {
		return nil
	}
	return &known
}

// cascadeGap raises a gap for t and all that it may have cascaded into.
func (s *session) cascadeGap(t sources.Table, reason string) {
	for _, reached := range s.currentGraph().downstream(t) {
		s.past.forget(reached)
		s.gap(sources.GapCascade, reached, reason)
	}
}
