package syntax

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"
	driver "github.com/pingcap/tidb/pkg/parser/test_driver" // the parser's only values that do not bring all of TiDB
)

// MySQL is the Parser for MySQL and MariaDB.
func MySQL(sql string) (query *Select, err error) {
	defer func() {
		if recover() != nil { // the library's decimals panic where they overflow
			err = &Error{Reason: "the parser gave up on it"}
		}
	}()
	statements, _, err := parser.New().ParseSQL(sql)
	if err != nil {
		return nil, mysqlError(sql, err)
	}
	if len(statements) != 1 {
		return nil, ErrNoSelect
	}
	var r mysqlReader
	query = r.query(statements[0])
	return query, r.err
}

// near finds the text with which the library quotes the rest of a statement, and the length of that if it has cut it.
var near = regexp.MustCompile(`(?s)near "(.*)"[^"]*?(?:\(total length (\d+)\))?\s*$`)

func mysqlError(sql string, err error) error {
	found := near.FindStringSubmatch(err.Error())
	if found == nil {
		return &Error{Reason: err.Error()}
	}
	rest, notCut := strconv.Atoi(found[2])
	if notCut != nil {
		rest = len(found[1])
	}
	return &Error{At: max(len(sql)-rest, 0), Reason: "syntax error"}
}

type mysqlReader struct{ err error }

// query converts a SELECT, a set operation or a subquery.
func (r *mysqlReader) query(node ast.Node) *Select {
	s := &Select{}
	switch n := node.(type) {
	case *ast.SelectStmt:
		r.plain(s, n)
		r.clauses(s, n.With, n.OrderBy, n.Limit)
	case *ast.SetOprStmt:
		s = r.query(n.SelectList)
		r.clauses(s, n.With, n.OrderBy, n.Limit)
	case *ast.SetOprSelectList:
		for _, arm := range n.Selects {
			s.Arms = append(s.Arms, r.query(arm))
		}
		r.clauses(s, n.With, n.OrderBy, n.Limit)
	case *ast.SubqueryExpr:
		return r.query(n.Query)
	default:
		r.err = ErrNoSelect
	}
	return s
}

// plain converts the clauses that only a single SELECT has.
func (r *mysqlReader) plain(s *Select, n *ast.SelectStmt) {
	if n.SelectIntoOpt != nil {
		r.err = ErrNoSelect
	}
	s.Distinct = n.Distinct
	s.Locks = n.LockInfo != nil && n.LockInfo.LockType != ast.SelectLockNone
	s.Grouped = n.GroupBy != nil || n.Having != nil
	for _, row := range n.Lists { // VALUES
		arm := &Select{}
		for i, value := range row.Values {
			arm.Items = append(arm.Items, Item{r.expr(value), fmt.Sprint("column_", i)})
		}
		s.Arms = append(s.Arms, arm)
	}
	if n.From != nil {
		s.From = []*From{r.from(n.From.TableRefs)}
	}
	if n.Fields != nil && n.Lists == nil {
		for _, f := range n.Fields.Fields {
			s.Items = append(s.Items, r.item(f))
		}
	}
	s.Where = r.expr(n.Where)
	if n.GroupBy != nil {
		s.GroupBy = r.within(n.GroupBy)
		s.Entangled = n.GroupBy.Rollup
	}
	if n.Having != nil {
		s.Others = append(s.Others, r.expr(n.Having.Expr))
	}
	for i := range n.WindowSpecs {
		s.Others = append(s.Others, r.within(&n.WindowSpecs[i])...)
	}
}

func (r *mysqlReader) item(f *ast.SelectField) Item {
	if f.WildCard != nil {
		return Item{Expr: &Expr{Op: Star, Schema: f.WildCard.Schema.O, Table: f.WildCard.Table.O}}
	}
	return Item{r.expr(f.Expr), f.AsName.O}
}

func (r *mysqlReader) clauses(s *Select, with *ast.WithClause, order *ast.OrderByClause, limit *ast.Limit) {
	if with != nil {
		s.Recursive = with.IsRecursive
		for _, cte := range with.CTEs {
			s.With = append(s.With, Named{cte.Name.O, originals(cte.ColNameList), r.query(cte.Query)})
		}
	}
	if order != nil {
		s.Others = append(s.Others, r.within(order)...)
	}
	if limit != nil {
		s.Entangled = true
		s.Others = append(s.Others, compute(Other, "", r.within(limit)...))
	}
}

func originals(names []ast.CIStr) (texts []string) {
	for _, name := range names {
		texts = append(texts, name.O)
	}
	return texts
}

// from converts a table, a join or a subquery in a FROM.
func (r *mysqlReader) from(node ast.ResultSetNode) *From {
	switch n := node.(type) {
	case *ast.TableName:
		return &From{Schema: n.Schema.O, Table: n.Name.O, Sampled: n.TableSample != nil}
	case *ast.TableSource:
		f := r.from(n.Source)
		f.Alias = n.AsName.O
		f.Columns = originals(n.ColumnNames)
		f.Lateral = n.Lateral
		return f
	case *ast.Join:
		if n.Right == nil {
			return r.from(n.Left)
		}
		j := &Join{
			Left:      r.from(n.Left),
			Right:     r.from(n.Right),
			LeftKept:  n.Tp == ast.LeftJoin,
			RightKept: n.Tp == ast.RightJoin,
			Natural:   n.NaturalJoin,
		}
		if n.On != nil {
			j.On = r.expr(n.On.Expr)
		}
		for _, column := range n.Using {
			j.Using = append(j.Using, column.Name.O)
		}
		return &From{Join: j}
	}
	return &From{Query: r.query(node)}
}

var mysqlOperators = map[opcode.Op]Expr{
	opcode.LogicAnd: {Op: And}, opcode.LogicOr: {Op: Or}, opcode.Not: {Op: Not}, opcode.Not2: {Op: Not},
	opcode.EQ: {Op: Compare, Name: "="}, opcode.NE: {Op: Compare, Name: "!="}, opcode.LT: {Op: Compare, Name: "<"},
	opcode.LE: {Op: Compare, Name: "<="}, opcode.GT: {Op: Compare, Name: ">"}, opcode.GE: {Op: Compare, Name: ">="},
}

func (r *mysqlReader) operation(op opcode.Op, node ast.Node) *Expr {
	return compute(mysqlOperators[op].Op, mysqlOperators[op].Name, r.within(node)...)
}

// flattened makes one operation of a chain such as a AND b AND c, so that its cost grows only with its length.
func flattened(e *Expr) *Expr {
	if first := e.Args[0]; first.Op == e.Op && (e.Op == And || e.Op == Or || e.Op == Other) {
		first.Args = append(first.Args, e.Args[1:]...)
		return first
	}
	return e
}

// expr converts an expression, or returns nil for none.
func (r *mysqlReader) expr(node ast.ExprNode) *Expr {
	switch n := node.(type) {
	case nil:
		return nil
	case *ast.ParenthesesExpr:
		return r.expr(n.Expr)
	case *ast.ColumnNameExpr:
		return mysqlColumn(n.Name, n.OriginTextPosition())
	case *driver.ParamMarkerExpr:
		return &Expr{Op: Parameter, At: n.Offset}
	case *driver.ValueExpr:
		return mysqlConstant(n)
	case *ast.PositionExpr:
		return compute(Number, strconv.Itoa(n.N))
	case *ast.BinaryOperationExpr:
		return flattened(r.operation(n.Op, n))
	case *ast.UnaryOperationExpr:
		return r.operation(n.Op, n)
	case *ast.IsNullExpr:
		return negatedIf(n.Not, compute(IsNull, "", r.expr(n.Expr)))
	case *ast.RowExpr:
		return compute(Row, "", r.within(n)...)
	case *ast.PatternInExpr:
		if n.Sel != nil {
			return negatedIf(n.Not, &Expr{Op: In, Args: []*Expr{r.expr(n.Expr)}, Query: r.query(n.Sel)})
		}
		all := r.within(n)
		return negatedIf(n.Not, amongList(all[0], all[1:]))
	case *ast.SubqueryExpr:
		return &Expr{Op: Scalar, Query: r.query(n)}
	case *ast.ExistsSubqueryExpr:
		return negatedIf(n.Not, &Expr{Op: Exists, Query: r.query(n.Sel)})
	case *ast.CompareSubqueryExpr:
		e := &Expr{Op: Subquery, Args: []*Expr{r.expr(n.L)}, Query: r.query(n.R)}
		if n.Op == opcode.EQ && !n.All {
			e.Op = In
		}
		return e
	case *ast.VariableExpr:
		return &Expr{Op: Session, Name: "@" + n.Name, At: n.OriginTextPosition()}
	case *ast.MatchAgainst:
		return compute(FullText, "", r.within(n)...)
	}
	return r.call(node)
}

// call converts a call of any kind. Whatever else it is given is computed from the expressions within it.
func (r *mysqlReader) call(node ast.ExprNode) *Expr {
	switch n := node.(type) {
	case *ast.FuncCallExpr:
		if !strings.HasPrefix(n.FnName.L, "'tidb") { // which is how it keeps DATE '2030-01-02'
			return &Expr{Op: Call, Schema: n.Schema.O, Name: n.FnName.L, Args: r.within(n), At: n.OriginTextPosition()}
		}
	case *ast.AggregateFuncExpr:
		return compute(Aggregate, strings.ToLower(n.F), r.within(n)...)
	case *ast.WindowFuncExpr:
		e := compute(Window, "")
		if n.Spec.PartitionBy != nil {
			e.Args = r.within(n.Spec.PartitionBy)
			e.Partitions = len(e.Args)
		}
		e.Args = append(e.Args, r.within(n)...)
		return e
	}
	return compute(Other, "", r.within(node)...)
}

func mysqlColumn(name *ast.ColumnName, at int) *Expr {
	return &Expr{Op: Column, Schema: name.Schema.O, Table: name.Table.O, Name: name.Name.O, At: at}
}

func mysqlConstant(n *driver.ValueExpr) *Expr {
	switch n.Kind() {
	case driver.KindInt64, driver.KindUint64, driver.KindMysqlDecimal:
		return compute(Number, fmt.Sprint(n.GetValue()))
	case driver.KindString:
		if charset := n.Type.GetCharset(); charset == "" || strings.HasPrefix(charset, "utf8") {
			return compute(Text, n.GetString())
		}
	}
	return compute(Other, "")
}

// within returns the outermost expressions inside a node.
func (r *mysqlReader) within(node ast.Node) []*Expr {
	c := &collector{reader: r, root: node}
	node.Accept(c)
	return c.found
}

// A collector is the ast.Visitor of within.
type collector struct {
	reader *mysqlReader
	root   ast.Node
	found  []*Expr
}

func (c *collector) Enter(node ast.Node) (_ ast.Node, skipChildren bool) {
	if node == c.root {
		return node, false
	}
	switch n := node.(type) {
	case ast.ExprNode:
		c.found = append(c.found, c.reader.expr(n))
	case *ast.ColumnName:
		c.found = append(c.found, mysqlColumn(n, 0))
	default:
		return node, false
	}
	return node, true
}

func (*collector) Leave(node ast.Node) (ast.Node, bool) { return node, true }
