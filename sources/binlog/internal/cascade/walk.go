package cascade

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// maxCascade is how many rows one logged row may change. More are a gap.
const maxCascade = 100_000

var errTooMany = fmt.Errorf("it changed more than %d rows", maxCascade)

// A Step is a change to one row, with the columns that cascades need.
type Step struct {
	Table         sources.Table
	Before, After *sources.Known
	// Changed lists the columns that an update altered.
	Changed []string
}

func (st Step) deleted() bool { return st.After == nil }

// sets returns what a step does through e, and the parent's values by which it does so.
func (st Step) sets(e *schema.Edge) (ddl.Action, []sources.Value) {
	if st.Before == nil {
		return "", nil
	}
	values := pick(st.Before, e.Refers)
	if slices.ContainsFunc(values, func(v sources.Value) bool { return v.Kind == sources.Null }) {
		return "", nil
	}
	return e.Action(st.deleted(), st.Changed), values
}

// into returns the step that a child row takes when the parent's step reaches it through e. Unless the child is deleted, its columns change thus:
//   - Those of the foreign key become NULL, or take the parent's new values.
//   - Those that are generated from them become unknown.
func (st Step) into(e *schema.Edge, action ddl.Action, child *sources.Known) Step {
	next := Step{Table: e.Child, Before: child}
	if action == ddl.Cascade && st.deleted() {
		return next
	}
	next.After = &sources.Known{Columns: child.Columns, Values: slices.Clone(child.Values)}
	for i, name := range child.Columns {
		j := slices.IndexFunc(e.Columns, func(c string) bool { return strings.EqualFold(c, name) })
		column, _, _ := strings.Cut(name, ".")
		switch {
		case j >= 0 && action == ddl.SetNull:
			next.After.Values[i] = sources.Value{Kind: sources.Null}
		case j >= 0 && ddl.Has(st.Changed, e.Refers[j]):
			from, _ := e.ParentDef.Column(e.Refers[j])
			to, _ := e.ChildDef.Column(name)
			next.After.Values[i] = copied(pick(st.After, e.Refers[j:j+1])[0], from, to)
		case e.ChildDef.DependsOn(column, e.Columns):
			next.After.Values[i] = sqlvalue.Unknown("it is generated from a column that a foreign key changed")
		default:
			continue
		}
		next.Changed = append(next.Changed, column)
	}
	return next
}

// copied returns what a cascade puts in one column for a value of another. InnoDB copies
// the stored bytes, and it stores a CHAR(n) with spaces up to n bytes.
func copied(v sources.Value, from, to ddl.Column) sources.Value {
	length := len(v.Text)
	chars := utf8.RuneCountInString(v.Text)
	switch {
	case v.Kind != sources.Text:
	case to.Type == "char":
		v.Text = strings.TrimRight(v.Text, " ")
	case from.Type != "char" || to.Type != "varchar" || chars >= from.Size():
	case length == chars || strings.HasPrefix(from.Charset, "utf8"):
		v.Text += strings.Repeat(" ", max(from.Size()-length, 0))
	default:
		return sqlvalue.Unknown("a foreign key has copied it from a CHAR, with some number of spaces")
	}
	return v
}

// pick returns the values of some columns of a row.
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

// A Result is what one logged row has led to. Its tables are named as the watches spell them.
type Result struct {
	Changes []sources.Change
	Gaps    []sources.Gap
	// Held are the steps of a prepared transaction, for Commit.
	Held []Step
	// Bytes is roughly how much memory Changes and Held take.
	Bytes int
}

// A walk follows the cascades of one logged row, which the server makes without logging them. Rows counts the children so far.
type walk struct {
	ctx     context.Context
	tracker *Tracker
	graph   *schema.Graph
	tx      Transaction
	result  Result
	rows    int
	// taken holds the moves that were made, since keys can form a cycle.
	taken map[move]bool
}

// A move is one use of a foreign key. What identifies the parent's values, before and after.
type move struct {
	edge *schema.Edge
	what string
}

// Follow records the rows of one event, which are of one table. If the server has followed their
// keys it does so too, and yields a Result for each that led to anything.
func (tr *Tracker) Follow(ctx context.Context, steps []Step, tx Transaction, cascades bool) iter.Seq[Result] {
	return func(yield func(Result) bool) {
		tr.sync()
		defer func() { tr.fetched = nil }()
		if cascades {
			tr.prefetch(ctx, steps)
		}
		for _, st := range steps {
			w := walk{ctx: ctx, tracker: tr, graph: tr.graph, tx: tx}
			w.record(st, true)
			if cascades && st.Before != nil && len(w.graph.From[st.Table]) > 0 {
				w.taken = map[move]bool{}
				if err := w.follow(st); err != nil {
					clear(w.taken)
					w.guessAll(st, err)
				}
			}
			isEmpty := len(w.result.Changes)+len(w.result.Gaps)+len(w.result.Held) == 0
			if !isEmpty && !yield(w.result) {
				return
			}
		}
	}
}

// record tells the tracker of a step, so that later cascades find the rows as they are by then. A prepared transaction also holds it back for its commit.
func (w *walk) record(st Step, sure bool) {
	if w.tracker.record(st, w.tx, sure) && w.tx.Prepared {
		w.result.Held = append(w.result.Held, st)
		w.result.Bytes += Size(st.Before) + Size(st.After)
	}
}

// first reports whether a move is new.
func (w *walk) first(e *schema.Edge, st Step, values []sources.Value) bool {
	m := move{e, identify(values)}
	if !st.deleted() {
		m.what += identify(pick(st.After, e.Refers))
	}
	first := !w.taken[m]
	w.taken[m] = true
	return first
}

// follow reads the children that a step changes, yields their changes, and follows those in turn.
// Children that cannot be read become gaps. It fails only if there are too many rows.
func (w *walk) follow(st Step) error {
	for _, e := range w.graph.From[st.Table] {
		action, values := st.sets(e)
		if action == "" || !w.first(e, st, values) {
			continue
		}
		children, err := w.tracker.children(w.ctx, e, values, maxCascade-w.rows)
		if errors.Is(err, errTooMany) {
			return err
		} else if err != nil {
			w.guess(e, st, err)
		}
		w.rows += len(children)
		if len(children) > 0 && w.graph.Tangled(e.Child) {
			w.tracker.approximate()
		}
		watches := w.graph.Watches(e.Child)
		for _, child := range children {
			next := st.into(e, action, child)
			w.record(next, !w.tracker.isApproximate())
			w.yield(next, watches)
			if err := w.follow(next); err != nil {
				return err
			}
		}
	}
	return nil
}

// yield passes a step on as an ordinary change.
func (w *walk) yield(st Step, watches []schema.Wanted) {
	for _, watch := range watches {
		change := sources.Change{Table: watch.Table, Before: pick(st.Before, watch.Fields), Linked: watch.Linked}
		if !st.deleted() {
			change.After = pick(st.After, watch.Fields)
			change.Changed = st.Changed
		}
		w.result.Changes = append(w.result.Changes, change)
		w.result.Bytes += ChangeBytes + Size(st.Before) + Size(st.After)
	}
}

// guessAll is guess for each foreign key that a step sets off.
func (w *walk) guessAll(st Step, why error) {
	for _, e := range w.graph.From[st.Table] {
		if action, values := st.sets(e); action != "" && w.first(e, st, values) {
			w.guess(e, st, why)
		}
	}
}

// guess raises gaps for children that cannot be read, with what their parent tells of them.
func (w *walk) guess(e *schema.Edge, st Step, why error) {
	action, values := st.sets(e)
	for i, name := range e.Columns {
		if c, _ := e.ChildDef.Column(name); c.IsText() { // which a child may spell in another way
			values[i] = sqlvalue.Unknown("")
		}
	}
	next := st.into(e, action, &sources.Known{Columns: e.Columns, Values: values})
	w.tracker.approximate()
	rows := []*sources.Known{next.Before}
	if !next.deleted() {
		w.tracker.Forget(e.Child)
		rows = append(rows, next.After)
	}
	reason := fmt.Sprintf("a write to %s cascades through a foreign key, which is not logged, and %v", st.Table, why)
	for _, row := range rows {
		gap := sources.Gap{Kind: sources.GapCascade, Table: e.Child, Reason: reason, Known: knownPart(row)}
		w.result.Gaps = append(w.result.Gaps, w.graph.Spell(gap)...)
	}
	w.guessAll(next, why)
}

// knownPart returns a row without its unknown values, or nil if that leaves none.
func knownPart(row *sources.Known) *sources.Known {
	var known sources.Known
	for i, v := range row.Values {
		if v.Kind != sources.Unknown {
			known.Columns = append(known.Columns, row.Columns[i])
			known.Values = append(known.Values, v)
		}
	}
	if known.Columns == nil {
		return nil
	}
	return &known
}
