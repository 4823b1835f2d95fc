// Package condition compiles and judges the setting `when`. It knows nothing of rules or keys.
package condition

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/vm"

	"github.com/invalidator/invalidator/sources"
)

// A Condition is a compiled `when`. It may be shared.
type Condition struct {
	// Fields are the columns and paths that it reads, in the order of their first use.
	Fields []string

	program *vm.Program
}

// The functions that a condition is rewritten to call. No column has these names.
const equalFunc, inFunc, truthFunc = "(equal)", "(in)", "(truth)"

func isOurs(name string) bool { return name == equalFunc || name == inFunc || name == truthFunc }

var errUnjudged = errors.New("the values cannot be compared")

// Compile reads a condition in expr-lang.
func Compile(text string) (*Condition, error) {
	opts := []expr.Option{
		expr.Patch(rewriter{}), expr.Optimize(false),
		expr.Function(equalFunc, func(args ...any) (any, error) { return equal(args[0], args[1]) }),
		expr.Function(inFunc, func(args ...any) (any, error) { return among(args[0], args[1]) }),
		expr.Function(truthFunc, func(args ...any) (any, error) { return truth(args[0]) }),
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
// also takes over equality, `in` and truth: expr holds values of different types to be
// unequal, and `deleted == false` on a TINYINT would then skip every row.
type rewriter struct{}

func (rewriter) Visit(node *ast.Node) {
	call := func(name string, args ...ast.Node) ast.Node {
		return &ast.CallNode{Callee: &ast.IdentifierNode{Value: name}, Arguments: args}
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
			n.Node = call(truthFunc, n.Node)
		}
	case *ast.BinaryNode:
		switch n.Operator {
		case "==":
			ast.Patch(node, call(equalFunc, n.Left, n.Right))
		case "in":
			ast.Patch(node, call(inFunc, n.Left, n.Right))
		case "!=":
			ast.Patch(node, &ast.UnaryNode{Operator: "!", Node: call(equalFunc, n.Left, n.Right)})
		case "&&", "and", "||", "or":
			n.Left, n.Right = call(truthFunc, n.Left), call(truthFunc, n.Right)
		}
	}
}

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
		return f, err == nil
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

func number(v any) (float64, bool) {
	switch v := v.(type) {
	case int:
		return float64(v), true
	case float64:
		return v, true
	case bool:
		if v {
			return 1, true
		}
		return 0, true
	}
	return 0, false
}

func truth(v any) (bool, error) {
	if n, ok := number(v); ok || v == nil {
		return n != 0, nil
	}
	return false, errUnjudged
}

func equal(a, b any) (bool, error) {
	if a == nil || b == nil || reflect.TypeOf(a) == reflect.TypeOf(b) {
		return reflect.DeepEqual(a, b), nil
	}
	x, okA := number(a)
	y, okB := number(b)
	if !okA || !okB {
		return false, errUnjudged
	}
	return x == y, nil
}

// among is false only if the value could be compared with every element of a list,
// or every key of a map.
func among(v, collection any) (bool, error) {
	var elements []reflect.Value
	switch c := reflect.ValueOf(collection); c.Kind() {
	case reflect.Invalid:
	case reflect.Map:
		elements = c.MapKeys()
	case reflect.Slice:
		for _, element := range c.Seq2() {
			elements = append(elements, element)
		}
	default:
		return false, errUnjudged
	}
	var doubt error
	for _, element := range elements {
		same, err := equal(v, element.Interface())
		if same {
			return true, nil
		}
		doubt = cmp.Or(doubt, err)
	}
	return false, doubt
}
