// Package condition compiles and judges the setting `when`. It knows nothing of rules or keys.
package condition

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/vm"
	"github.com/expr-lang/expr/vm/runtime"

	"github.com/invalidator/invalidator/sources"
)

// A Condition is a compiled `when`. It may be shared.
type Condition struct {
	// Fields are the columns and paths that it reads, in the order of their first use.
	Fields []string

	program *vm.Program
}

// functions are those that a condition is rewritten to call. No column has their names.
var functions = map[string]func(args ...any) (any, error){
	"(truth)":      func(args ...any) (any, error) { return truth(args[0]) },
	"(==)":         binary(equal),
	"(in)":         binary(among),
	"(<)":          binary(ordered(runtime.Less)),
	"(<=)":         binary(ordered(runtime.LessOrEqual)),
	"(>)":          binary(ordered(runtime.More)),
	"(>=)":         binary(ordered(runtime.MoreOrEqual)),
	"(contains)":   binary(searched(strings.Contains)),
	"(startsWith)": binary(searched(strings.HasPrefix)),
	"(endsWith)":   binary(searched(strings.HasSuffix)),
	"(matches)":    binary(matches),
}

func binary(judge func(a, b any) (bool, error)) func(args ...any) (any, error) {
	return func(args ...any) (any, error) { return judge(args[0], args[1]) }
}

func isOurs(name string) bool { return functions[name] != nil }

// Compile reads a condition in expr-lang.
func Compile(text string) (*Condition, error) {
	opts := []expr.Option{expr.Patch(rewriter{}), expr.Optimize(false)}
	for name, function := range functions {
		opts = append(opts, expr.Function(name, function))
	}
	// A column may be called count, type or first, as functions of expr are.
	if tree, err := parser.Parse(text); err == nil {
		var bare collector
		ast.Walk(&tree.Node, &bare)
		for _, name := range bare.used {
			opts = append(opts, expr.DisableBuiltin(name))
		}
	}
	program, err := expr.Compile(text, opts...)
	if err != nil {
		message, _, _ := strings.Cut(err.Error(), "\n")
		return nil, errors.New(message)
	}
	var names collector
	root := program.Node()
	ast.Walk(&root, &names)
	if len(names.unknown) > 0 {
		return nil, errors.New("there is no function " + names.unknown[0])
	}
	c := &Condition{program: program}
	for _, name := range names.used {
		if head, _, _ := strings.Cut(name, "."); slices.Contains(names.declared, head) {
			if head != name {
				return nil, errors.New("a `let` variable cannot be followed by a path")
			}
		} else if !isOurs(name) && !slices.Contains(c.Fields, name) {
			c.Fields = append(c.Fields, name)
		}
	}
	return c, nil
}

// A rewriter makes a.b one name, so that only that path is read from the row. It
// also takes over comparisons and truth, since expr's are stricter than a database's:
// `deleted == false` on a TINYINT would skip every row, and `status == "paid"` one with PAID.
type rewriter struct{}

func (rewriter) Visit(node *ast.Node) {
	call := func(name string, args ...ast.Node) ast.Node {
		return &ast.CallNode{Callee: &ast.IdentifierNode{Value: "(" + name + ")"}, Arguments: args}
	}
	switch n := (*node).(type) {
	case *ast.MemberNode:
		parent, isName := n.Node.(*ast.IdentifierNode)
		if property, isText := n.Property.(*ast.StringNode); isName && isText && !n.Method {
			ast.Patch(node, &ast.IdentifierNode{Value: parent.Value + "." + property.Value})
		}
	case *ast.IdentifierNode:
		if strings.EqualFold(n.Value, "null") {
			ast.Patch(node, &ast.NilNode{})
		}
	case *ast.UnaryNode:
		if n.Operator == "!" || n.Operator == "not" {
			n.Node = call("truth", n.Node)
		}
	case *ast.BuiltinNode:
		operator := map[string]string{"hasPrefix": "startsWith", "hasSuffix": "endsWith"}[n.Name]
		if operator != "" && len(n.Arguments) == 2 {
			ast.Patch(node, call(operator, n.Arguments...))
		}
	case *ast.BinaryNode:
		switch n.Operator {
		case "==", "in", "<", "<=", ">", ">=", "contains", "startsWith", "endsWith":
			ast.Patch(node, call(n.Operator, n.Left, n.Right))
		case "matches":
			if pattern, isText := n.Right.(*ast.StringNode); !isText {
				ast.Patch(node, call(n.Operator, n.Left, n.Right))
			} else if e, err := compileExpression(pattern.Value); err == nil { // else expr reports it
				ast.Patch(node, call(n.Operator, n.Left, &ast.ConstantNode{Value: e}))
			}
		case "!=":
			ast.Patch(node, &ast.UnaryNode{Operator: "!", Node: call("==", n.Left, n.Right)})
		case "&&", "and", "||", "or":
			n.Left = call("truth", n.Left)
			n.Right = call("truth", n.Right)
		}
	}
}

// A collector lists the names in a condition: those that it reads, those that it declares, and the functions that do not exist.
type collector struct{ used, declared, unknown []string }

func (c *collector) Visit(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.IdentifierNode:
		c.used = append(c.used, n.Value)
	case *ast.VariableDeclaratorNode:
		c.declared = append(c.declared, n.Name)
	case *ast.CallNode:
		if f, ok := n.Callee.(*ast.IdentifierNode); ok && !isOurs(f.Value) {
			c.unknown = append(c.unknown, f.Value)
		}
	}
}

// Holds judges one row, which gives the value of each of Fields by its index. What cannot be judged counts as true.
func (c *Condition) Holds(row func(field int) sources.Value) bool {
	env := make(map[string]any, len(c.Fields))
	for i, name := range c.Fields {
		var ok bool
		env[name], ok = operand(row(i))
		if !ok {
			return true
		}
	}
	result, err := expr.Run(c.program, env)
	if err != nil {
		return true
	}
	holds, err := truth(result)
	return holds || err != nil
}

// operand returns a value as expr takes it, or false if it cannot be judged.
func operand(v sources.Value) (any, bool) {
	switch v.Kind {
	case sources.Unknown, sources.Document:
		return nil, false
	case sources.Null:
		return nil, true
	case sources.Bool:
		return v.Text == "true", true
	case sources.Integer, sources.Decimal, sources.Float:
		if n, err := strconv.Atoi(v.Text); err == nil {
			return n, true
		}
		f, err := strconv.ParseFloat(v.Text, 64)
		const exactDigits = 15
		isExact := v.Kind == sources.Float || len(strings.Trim(v.Text, "-0.")) <= exactDigits
		return f, err == nil && isExact
	case sources.List:
		if v.Subtype == sources.OneOf {
			return nil, false
		}
		items := make([]any, len(v.Items))
		for i, item := range v.Items {
			var ok bool
			items[i], ok = operand(item)
			if !ok {
				return nil, false
			}
		}
		return items, true
	default:
		return v.Text, true
	}
}
