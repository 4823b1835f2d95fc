package syntax

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/wasilibs/go-pgquery/parser"
)

// Postgres is the Parser for PostgreSQL. Its first call compiles the server's own grammar, which takes two seconds and 300 MiB.
func Postgres(sql string) (query *Select, err error) {
	defer func() {
		if recover() != nil { // the library panics where the grammar's stack overflows
			err = &Error{Reason: "the parser gave up on it"}
		}
	}()
	text, err := parser.ParseToJSON(sql)
	if e, ok := errors.AsType[*parser.Error](err); ok {
		characters := []rune(sql)
		return nil, &Error{At: len(string(characters[:min(max(e.Cursorpos-1, 0), len(characters))])), Reason: e.Message}
	}
	var tree node
	if err == nil {
		err = json.Unmarshal([]byte(text), &tree)
	}
	if err != nil {
		return nil, &Error{Reason: "the parser gave up on it"}
	}
	statements := tree.list("stmts")
	if len(statements) != 1 {
		return nil, ErrNoSelect
	}
	var r postgresReader
	query = r.statement(statements[0].child("stmt"))
	return query, r.err
}

// A node is an object of the parser's JSON. Where its type may vary, it is wrapped in another, whose only field is that type.
type node map[string]any

func (n node) child(field string) node {
	child, _ := n[field].(map[string]any)
	return child
}

func (n node) list(field string) (all []node) {
	items, _ := n[field].([]any)
	for _, item := range items {
		child, _ := item.(map[string]any)
		all = append(all, child)
	}
	return all
}

func (n node) text(field string) string {
	text, _ := n[field].(string)
	return text
}

func (n node) number(field string) int {
	number, _ := n[field].(float64)
	return int(number)
}

func (n node) has(field string) bool { return n[field] != nil }

// names returns a list of names, in which a star is empty.
func (n node) names(field string) (names []string) {
	for _, name := range n.list(field) {
		names = append(names, name.child("String").text("sval"))
	}
	return names
}

// unwrap returns no type if n is no wrapper.
func (n node) unwrap() (nodeType string, inner node) {
	for field := range n {
		if len(n) == 1 && unicode.IsUpper(rune(field[0])) {
			return field, n.child(field)
		}
	}
	return "", n
}

// fromEnd returns the ith name from the end of a qualified one, or "".
func fromEnd(names []string, i int) string {
	if i >= len(names) {
		return ""
	}
	return names[len(names)-1-i]
}

type postgresReader struct{ err error }

func (r *postgresReader) statement(wrapper node) *Select {
	if !wrapper.has("SelectStmt") {
		r.err = ErrNoSelect
	}
	return r.query(wrapper.child("SelectStmt"))
}

// query converts a SELECT, a set operation or a list of VALUES.
func (r *postgresReader) query(n node) *Select {
	if n.has("intoClause") {
		r.err = ErrNoSelect
	}
	s := &Select{
		Where:     r.expr(n.child("whereClause")),
		Recursive: n.child("withClause").has("recursive"),
		Locks:     n.has("lockingClause"),
		Grouped:   n.has("groupClause") || n.has("havingClause"),
		Distinct:  n.has("distinctClause"),
	}
	for _, cte := range n.child("withClause").list("ctes") {
		_, cte = cte.unwrap()
		s.With = append(s.With, Named{cte.text("ctename"), cte.names("aliascolnames"), r.statement(cte.child("ctequery"))})
	}
	if n.has("larg") {
		s.Arms = []*Select{r.query(n.child("larg")), r.query(n.child("rarg"))}
	}
	for _, row := range n.list("valuesLists") {
		arm := &Select{}
		for i, value := range r.within(row.child("List")) {
			arm.Items = append(arm.Items, Item{value, fmt.Sprint("column", i+1)})
		}
		s.Arms = append(s.Arms, arm)
	}
	for _, from := range n.list("fromClause") {
		s.From = append(s.From, r.from(from))
	}
	for _, target := range n.list("targetList") {
		_, target = target.unwrap()
		s.Items = append(s.Items, Item{r.expr(target.child("val")), target.text("name")})
	}
	s.GroupBy = r.within(n["groupClause"])
	distinctOn := r.within(n["distinctClause"])
	rollsUp := slices.ContainsFunc(n.list("groupClause"), func(group node) bool { return group.has("GroupingSet") })
	s.Entangled = n.has("limitCount") || n.has("limitOffset") || len(distinctOn) > 0 || rollsUp
	s.Others = slices.Concat(distinctOn, r.within([]any{n["havingClause"], n["windowClause"], n["sortClause"]}))
	s.Others = append(s.Others, compute(Other, "", r.within([]any{n["limitCount"], n["limitOffset"]})...))
	return s
}

// from converts one item of a FROM. Any that it does not know is taken for a function that gives rows.
func (r *postgresReader) from(wrapper node) *From {
	nodeType, n := wrapper.unwrap()
	f := &From{Alias: n.child("alias").text("aliasname"), Columns: n.child("alias").names("colnames"), Lateral: n.has("lateral")}
	switch nodeType {
	case "RangeVar":
		f.Schema = n.text("schemaname")
		f.Table = n.text("relname")
	case "RangeSubselect":
		f.Query = r.statement(n.child("subquery"))
	case "RangeTableSample":
		f = r.from(n.child("relation"))
		f.Sampled = true
	case "JoinExpr":
		kind := n.text("jointype")
		f.Join = &Join{
			Left:      r.from(n.child("larg")),
			Right:     r.from(n.child("rarg")),
			On:        r.expr(n.child("quals")),
			Using:     n.names("usingClause"),
			Natural:   n.has("isNatural"),
			LeftKept:  kind == "JOIN_LEFT" || kind == "JOIN_FULL",
			RightKept: kind == "JOIN_RIGHT" || kind == "JOIN_FULL",
		}
	default:
		f.Function = compute(Other, "", r.within(n)...)
		f.Lateral = true
	}
	return f
}

// expr converts an expression, or returns nil for none. One that it does not know is computed from those within it.
func (r *postgresReader) expr(wrapper node) *Expr {
	if wrapper == nil {
		return nil
	}
	nodeType, n := wrapper.unwrap()
	at := n.number("location")
	switch nodeType {
	case "ColumnRef":
		names := n.names("fields")
		e := &Expr{Op: Column, Name: fromEnd(names, 0), Table: fromEnd(names, 1), Schema: fromEnd(names, 2), At: at}
		if e.Name == "" {
			e.Op = Star
		}
		return e
	case "ParamRef":
		return &Expr{Op: Parameter, At: at}
	case "A_Const":
		return postgresConstant(n)
	case "BoolExpr":
		return compute(map[string]Op{"AND_EXPR": And, "OR_EXPR": Or, "NOT_EXPR": Not}[n.text("boolop")], "", r.within(n)...)
	case "A_Expr":
		return r.operation(n)
	case "NullTest":
		return negatedIf(n.text("nulltesttype") == "IS_NOT_NULL", compute(IsNull, "", r.expr(n.child("arg"))))
	case "TypeCast":
		e := compute(Cast, "", r.expr(n.child("arg")))
		if to := n.child("typeName"); !to.has("typmods") && !to.has("arrayBounds") {
			e.Name = fromEnd(to.names("names"), 0)
		}
		return e
	case "RowExpr":
		return compute(Row, "", r.within(n)...)
	case "SubLink":
		return r.subquery(n)
	case "SelectStmt":
		return &Expr{Op: Subquery, Query: r.query(n)}
	case "SQLValueFunction":
		return &Expr{Op: Session, Name: strings.TrimSuffix(strings.TrimPrefix(n.text("op"), "SVFOP_"), "_N"), At: at}
	case "FuncCall":
		name := n.names("funcname")
		call := &Expr{
			Op:     Call,
			Name:   fromEnd(name, 0),
			Schema: fromEnd(name, 1),
			Args:   r.within([]any{n["args"], n["agg_order"], n["agg_filter"]}),
			At:     at,
		}
		return r.over(n.child("over"), call)
	case "JsonObjectAgg", "JsonArrayAgg":
		return r.over(n.child("constructor").child("over"), compute(Aggregate, "", r.within(n)...))
	}
	return compute(Other, "", r.within(n)...)
}

// over returns a call within its window, if it has one.
func (r *postgresReader) over(window node, call *Expr) *Expr {
	if window == nil {
		return call
	}
	partitions := r.within(window["partitionClause"])
	return &Expr{Op: Window, Partitions: len(partitions), Args: slices.Concat(partitions, r.within(window), []*Expr{call})}
}

func (r *postgresReader) operation(n node) *Expr {
	operator := strings.Replace(fromEnd(n.names("name"), 0), "<>", "!=", 1)
	left := r.expr(n.child("lexpr"))
	switch kind, right := n.text("kind"), n.child("rexpr"); {
	case kind == "AEXPR_OP" && left != nil && slices.Contains([]string{"=", "!=", "<", "<=", ">", ">="}, operator):
		return compute(Compare, operator, left, r.expr(right))
	case kind == "AEXPR_IN":
		return negatedIf(operator != "=", amongList(left, r.within(right.child("List"))))
	case kind == "AEXPR_OP_ANY" && operator == "=" && right.has("A_ArrayExpr"): // as a view keeps an IN
		return amongList(left, r.within(right.child("A_ArrayExpr")))
	case left == nil:
		return compute(Other, "", r.expr(right))
	default:
		return compute(Other, "", left, r.expr(right))
	}
}

func (r *postgresReader) subquery(n node) *Expr {
	e := &Expr{Op: Subquery, Query: r.statement(n.child("subselect")), Args: r.within([]any{n["testexpr"]})}
	switch kind, operator := n.text("subLinkType"), fromEnd(n.names("operName"), 0); {
	case kind == "EXISTS_SUBLINK":
		e.Op = Exists
	case kind == "EXPR_SUBLINK":
		e.Op = Scalar
	case kind == "ANY_SUBLINK" && (operator == "" || operator == "="):
		e.Op = In
	}
	return e
}

func postgresConstant(n node) *Expr {
	var e *Expr
	switch {
	case n.has("ival"):
		e = compute(Number, fmt.Sprint(n.child("ival").number("ival")))
	case n.has("fval"):
		e = compute(Number, n.child("fval").text("fval"))
	case n.has("sval"):
		e = compute(Text, n.child("sval").text("sval"))
	case n.has("boolval"):
		e = compute(Bool, fmt.Sprint(n.child("boolval").has("boolval")))
	default:
		e = compute(Other, "")
	}
	e.At = n.number("location")
	return e
}

// within returns the outermost expressions inside a part of the tree.
func (r *postgresReader) within(part any) (found []*Expr) {
	switch p := part.(type) {
	case []any:
		for _, item := range p {
			found = append(found, r.within(item)...)
		}
	case node:
		for _, field := range slices.Sorted(maps.Keys(p)) {
			found = append(found, r.within(p[field])...)
		}
	case map[string]any:
		if nodeType, _ := node(p).unwrap(); nodeType == "" {
			return r.within(node(p))
		} else if nodeType != "String" {
			return []*Expr{r.expr(p)}
		}
	}
	return found
}
