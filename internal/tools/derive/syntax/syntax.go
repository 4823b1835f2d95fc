// Package syntax turns a SELECT of MySQL or PostgreSQL into one small tree, which keeps only what decides
// which rows the result depends on. It knows no catalogue.
package syntax

import "errors"

// A Select is one query, or a set operation on several.
type Select struct {
	With []Named
	// Recursive says that each of With may refer to itself.
	Recursive bool
	// Arms are the queries of a UNION, INTERSECT or EXCEPT. With any, From, Items, Where and GroupBy are empty.
	Arms    []*Select
	From    []*From
	Items   []Item
	Where   *Expr
	GroupBy []*Expr
	// Others are the expressions of all the other clauses, such as HAVING and ORDER BY.
	Others []*Expr
	// Grouped says that it has GROUP BY or HAVING, and Distinct that it compares whole rows.
	Grouped, Distinct bool
	// Entangled says that a row of its result depends on rows of other groups, as under LIMIT, DISTINCT ON or ROLLUP.
	Entangled bool
	// Locks says that it locks rows.
	Locks bool
}

// A Named is a common table expression.
type Named struct {
	Name    string
	Columns []string
	Query   *Select
}

// An Item is one entry of a select list. It is a star if its Op is Star.
type Item struct {
	*Expr
	Alias string
}

// A From is a table, a subquery, a function that gives rows, or a join of two of those.
type From struct {
	Schema, Table string
	Query         *Select
	Function      *Expr
	Join          *Join
	Alias         string
	// Columns, if set, rename its first columns.
	Columns []string
	Lateral bool
	// Sampled says that it gives a random part of its rows.
	Sampled bool
}

// A Join keeps the rows of one side that match none of the other, if that side is Kept.
type Join struct {
	Left, Right         *From
	LeftKept, RightKept bool
	On                  *Expr
	Using               []string
	Natural             bool
}

// An Op is the kind of an Expr.
type Op uint8

// The kinds of Expr, with the fields that each uses besides Args.
const (
	Other     Op = iota // anything that is computed from its Args alone
	Column              // Schema, Table and Name
	Star                // Schema and Table
	Parameter           // only At
	Number              // Name is its digits
	Text                // Name is its text
	Bool                // Name is true or false
	And
	Or
	Not
	Compare   // Name is one of = != < <= > >=
	IsNull    // of its one argument
	Cast      // Name is the type, if it has no length
	Row       // (a, b)
	Call      // Schema and Name
	Aggregate // Name
	Window    // the first Partitions of its Args are those of PARTITION BY
	FullText  // its result depends on all the rows of its table
	Session   // Name is a variable or a keyword, whose value is not in any row
	Scalar    // the one value of Query
	Exists    // Query has a row
	In        // its argument is in Query
	Subquery  // anything else that is computed from Query and Args
)

// An Expr is an expression.
type Expr struct {
	Op                  Op
	Schema, Table, Name string
	Args                []*Expr
	Query               *Select
	Partitions          int
	// At is its offset in the text, or 0 if that is not known.
	At int
}

func compute(op Op, name string, args ...*Expr) *Expr { return &Expr{Op: op, Name: name, Args: args} }

func negatedIf(not bool, e *Expr) *Expr {
	if not {
		return compute(Not, "", e)
	}
	return e
}

// amongList returns `x IN (list)` as equalities.
func amongList(x *Expr, list []*Expr) *Expr {
	if x.Op != Column && x.Op != Parameter && x.Op != Cast { // which are cheap to repeat
		return compute(Other, "", append(list, x)...)
	}
	all := compute(Or, "")
	for _, item := range list {
		all.Args = append(all.Args, compute(Compare, "=", x, item))
	}
	return all
}

// A Parser reads one SELECT.
type Parser func(sql string) (*Select, error)

// An Error says where a text does not parse.
type Error struct {
	At     int
	Reason string
}

func (e *Error) Error() string { return e.Reason }

// ErrNoSelect is the error for any other statement, and for several.
var ErrNoSelect = errors.New("it is not one plain SELECT")
