package derive

import (
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/tools/derive/syntax"
	"github.com/invalidator/invalidator/sources"
)

// A value is what is known of an expression.
type value struct {
	column
	// plain is the column of the FROM that it is, if it is no more than that.
	plain *column
	// One of these may be set: it is a placeholder of the key, a constant, or a row of values.
	placeholder string
	constant    *syntax.Expr
	row         []value
	// fold is lower or upper, if that function has been applied to it.
	fold string
	// tested is the operand of IS NULL, if it is that.
	tested *value
	// holds is true of the rows for which it is.
	holds restrictions
}

// evaluate walks an expression. With filtering, it makes no difference whether that is false or NULL.
func (a *analysis) evaluate(e *syntax.Expr, s *scope, filtering bool) *value {
	switch e.Op {
	case syntax.Column:
		c := a.resolve(e, s)
		return &value{column: *c, plain: c}
	case syntax.Star:
		return &value{column: *computedFrom("", a.star(e, s)...)}
	case syntax.Parameter:
		return a.parameter(e)
	case syntax.Number, syntax.Text, syntax.Bool:
		return &value{constant: e}
	case syntax.Session:
		a.failAt(e.At, e.Name, "no rule can be right, since %s changes while no row does", e.Name)
		return &value{}
	case syntax.Scalar, syntax.Exists, syntax.In, syntax.Subquery:
		return a.subquery(e, s, filtering)
	case syntax.Window:
		return a.window(e, s)
	}
	args := make([]value, len(e.Args))
	v := &value{}
	for i, arg := range e.Args {
		args[i] = *a.evaluate(arg, s, filtering && (e.Op == syntax.And || e.Op == syntax.Or))
		v.reads = append(v.reads, args[i].reads...)
	}
	switch e.Op {
	case syntax.Cast:
		return a.cast(e, args[0], v)
	case syntax.Call, syntax.Aggregate:
		return a.call(e, s, args, v)
	case syntax.Row:
		v.row = args
	case syntax.IsNull:
		v.tested = &args[0]
		v.holds = isNull(args[0])
	case syntax.FullText:
		for _, f := range v.reads {
			f.use.whole = true
		}
	default:
		v.holds = a.logic(e, args)
	}
	return v
}

// logic returns what is true of the rows for which an operation is.
func (a *analysis) logic(e *syntax.Expr, args []value) restrictions {
	switch e.Op {
	case syntax.And, syntax.Or:
		parts := make([]restrictions, len(args))
		for i := range args {
			parts[i] = args[i].truth()
		}
		if e.Op == syntax.And {
			return allOf(parts...)
		}
		return anyOf(parts)
	case syntax.Not:
		if args[0].tested != nil {
			return isNotNull(*args[0].tested)
		}
		return hasTruth(args[0], false)
	case syntax.Compare:
		a.refuseClock(args[0], args[1])
		a.refuseClock(args[1], args[0])
		if e.Name == "=" {
			return a.equal(args[0], args[1])
		}
		return allOf(compared(args[0], e.Name, args[1]), compared(args[1], mirrored[e.Name], args[0]))
	}
	for i := 1; i < len(args); i++ { // as in BETWEEN
		a.refuseClock(args[0], args[i])
	}
	return nil
}

// truth returns what is true of the rows for which a value is.
func (v *value) truth() restrictions {
	if v.holds != nil {
		return v.holds
	}
	return hasTruth(*v, true)
}

// parameter returns the placeholder that a parameter stands for. Nothing is known of one with a filter other than lower or upper.
func (a *analysis) parameter(e *syntax.Expr) *value {
	p, known := a.query.placeholders[e.At]
	if !known {
		a.failAt(e.At, "", "write each parameter as a placeholder of the key, such as {id}, or as its value")
	}
	if p.Name == "" {
		return &value{}
	}
	a.mentioned[p.Name] = true
	v := &value{placeholder: p.Name}
	for _, filter := range p.Calls {
		if filter.Name != "lower" && filter.Name != "upper" {
			return &value{}
		}
		v.fold = filter.Name
	}
	return v
}

// clock has the texts that PostgreSQL reads as a time that moves on.
var clock = regexp.MustCompile(`(?i)^\s*(now|today|tomorrow|yesterday)\b`)

func (a *analysis) isClock(v value) bool {
	return a.Postgres && v.constant != nil && v.constant.Op == syntax.Text && clock.MatchString(v.constant.Name)
}

func (a *analysis) failForClock(v value) {
	a.failAt(v.constant.At, "", "no rule can be right, since the time '%s' changes while no row does", v.constant.Name)
}

// refuseClock fails if a time is compared with such a text.
func (a *analysis) refuseClock(time, text value) {
	if a.isClock(text) && slices.ContainsFunc(time.reads, func(f field) bool { return f.Kind == sources.Date || f.Kind == sources.Instant }) {
		a.failForClock(text)
	}
}

// keepsValue has the casts that leave the values of a kind as they are.
var keepsValue = map[string]sources.Kind{
	"text":    sources.Text,
	"varchar": sources.Text,
	"uuid":    sources.UUID,
	"int2":    sources.Integer,
	"int4":    sources.Integer,
	"int8":    sources.Integer,
	"numeric": sources.Integer,
}

// cast returns the value itself where that is sure to stay the same, and else what is computed from it.
func (a *analysis) cast(e *syntax.Expr, arg value, computed *value) *value {
	kind, keeps := keepsValue[e.Name]
	if a.isClock(arg) && kind != sources.Text {
		a.failForClock(arg)
	}
	switch {
	case !keeps && (e.Name != "date" || arg.placeholder == ""):
	case arg.placeholder != "":
		return &arg
	case arg.constant != nil && arg.constant.Op == syntax.Text && kind == sources.Text:
		return &arg
	case arg.origins != nil && !slices.ContainsFunc(arg.origins, func(f field) bool { return f.Kind != kind }):
		return &arg
	}
	return computed
}

var folds = map[string]string{"lower": "lower", "lcase": "lower", "upper": "upper", "ucase": "upper"}

// call refuses a function whose result can change by itself. Of the others it sees through only lower, upper, min and max.
func (a *analysis) call(e *syntax.Expr, s *scope, args []value, computed *value) *value {
	isAggregate := e.Op == syntax.Aggregate
	if e.Op == syntax.Call {
		f, err := a.function(a.ctx, call{e.Schema, e.Name, len(args)})
		a.fail(err)
		if f.Unsteady != "" {
			a.failAt(e.At, e.Name, "no rule can be right, since %s() %s", strings.ToUpper(e.Name), f.Unsteady)
		}
		isAggregate = f.Aggregate
	}
	s.aggregated = s.aggregated || isAggregate
	switch {
	case len(args) != 1:
	case folds[e.Name] != "" && args[0].fold == "":
		return &value{column: args[0].column, placeholder: args[0].placeholder, fold: folds[e.Name]}
	case isAggregate && (e.Name == "min" || e.Name == "max") && args[0].fold == "":
		computed.origins = args[0].origins
	}
	return computed
}

// window walks a window function, and notes the columns by which its rows are partitioned.
func (a *analysis) window(e *syntax.Expr, s *scope) *value {
	v := &value{}
	var partitions []*column
	for i, arg := range e.Args {
		aggregated := s.aggregated
		inner := a.evaluate(arg, s, false)
		v.reads = append(v.reads, inner.reads...)
		if i < e.Partitions && inner.plain != nil {
			partitions = append(partitions, inner.plain)
		}
		if a.Postgres && i == len(e.Args)-1 && !slices.ContainsFunc(arg.Args, isCall) { // the window's own function groups no rows
			s.aggregated = aggregated
		}
	}
	s.windows = append(s.windows, partitions)
	return v
}

// isCall reports whether an expression is a call, or holds one.
func isCall(e *syntax.Expr) bool {
	return e.Op == syntax.Call || e.Op == syntax.Aggregate || slices.ContainsFunc(e.Args, isCall)
}

// subquery walks a query within an expression. EXISTS and IN pass on what is true of the outer rows for which they hold.
func (a *analysis) subquery(e *syntax.Expr, s *scope, filtering bool) *value {
	r := a.selection(e.Query, s)
	if e.Op == syntax.Exists {
		return &value{holds: allOf(r.implies)}
	}
	v := &value{column: *computedFrom("", r.columns...)}
	if e.Op == syntax.Scalar && len(r.columns) == 1 {
		v.origins = r.columns[0].origins
	}
	var sought []value
	for _, arg := range e.Args {
		sought = append(sought, *a.evaluate(arg, s, false))
		v.reads = append(v.reads, sought[len(sought)-1].reads...)
	}
	if e.Op != syntax.In {
		return v
	}
	if sought[0].row != nil {
		sought = sought[0].row
	}
	if len(sought) != len(r.columns) {
		return v
	}
	// Where NULL counts, a row of the subquery matters also if either side is that.
	nullCounts := false
	var equalities []restrictions
	for i, x := range sought {
		equalities = append(equalities, a.equal(x, value{column: *r.columns[i]}))
		mayBeNull := !r.columns[i].neverNull() || (x.placeholder == "" && !x.neverNull())
		if mayBeNull && !filtering {
			nullCounts = true
		}
	}
	if !nullCounts {
		v.holds = allOf(r.implies, impose(allOf(equalities...), r.uses))
	}
	return v
}

// equal returns what is true of the rows for which two values are.
func (a *analysis) equal(x, y value) restrictions {
	if x.row != nil && len(x.row) == len(y.row) {
		var parts []restrictions
		for i := range x.row {
			parts = append(parts, a.equal(x.row[i], y.row[i]))
		}
		return allOf(parts...)
	}
	return allOf(a.tied(x, y), a.tied(y, x), compared(x, "=", y), compared(y, "=", x))
}

// tied returns the ties of x's fields to y.
func (a *analysis) tied(x, y value) restrictions {
	all := restrictions{}
	for _, f := range x.filters {
		if y.placeholder != "" && a.spells(f, y.placeholder) {
			b := binding{column: f.Attribute, fold: x.fold, anyCase: f.Kind == sources.Text && (f.Caseless || y.fold != "")}
			all.add(f.use, restriction{ties: []tie{{binding: b, placeholder: y.placeholder}}})
		}
		if x.fold != "" || y.fold != "" || slices.ContainsFunc(y.origins, func(origin field) bool { return !joinable(f, origin) }) {
			continue
		}
		var choice []restriction
		for _, origin := range y.origins {
			choice = append(choice, restriction{ties: []tie{{binding: binding{column: f.Attribute}, to: origin}}})
		}
		if len(choice) == 1 {
			all.add(f.use, choice[0])
		} else if len(choice) > 1 {
			all.add(f.use, restriction{choices: [][]restriction{choice}})
		}
	}
	return all
}

// nameable reports whether a rule can name a column.
func nameable(name string) bool {
	return name != "" && name == strings.TrimSpace(name) && !strings.ContainsAny(name, `{}|'"$.`)
}

// spells reports whether the value of a field has just one text as a placeholder, which is the one that an application gives it.
func (a *analysis) spells(f field, placeholder string) bool {
	filters := a.key.filters(placeholder)
	isTime := f.Kind == sources.Date || f.Kind == sources.Instant
	switch {
	case !nameable(f.Name):
		a.unspelt[placeholder] = "a template cannot name the column " + f.Name
	case f.Day, isTime && (slices.Contains(filters, "date") || slices.Contains(filters, "unix")):
		return true
	case f.Kind == sources.Integer:
		a.integers[placeholder] = true
		return true
	case f.Kind == sources.Text, f.Kind == sources.UUID, f.Kind == sources.Binary:
		return true
	default:
		a.unspelt[placeholder] = "programs spell the values of " + f.Name + " in more than one way"
	}
	return false
}

// joinable reports whether depends_on finds all the rows in which two fields are equal.
func joinable(x, y field) bool {
	among := func(kinds ...sources.Kind) bool {
		return slices.Contains(kinds, x.Kind) && slices.Contains(kinds, y.Kind)
	}
	switch {
	case !nameable(x.Name) || !nameable(y.Name):
		return false
	case x.Kind == y.Kind:
		return !among(sources.Unknown, sources.Float, sources.List, sources.Document)
	}
	return among(sources.Integer, sources.Decimal) || among(sources.Integer, sources.Text)
}
