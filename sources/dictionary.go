package sources

import (
	"context"
	"time"
)

// A Dictionary is an SQL database as the application's own queries see it. Only commands use one.
// Home is the database or schema in which a query's bare names are sought first.
type Dictionary interface {
	// Relation describes a table or a view, whose DB may be empty. It reports false if the user sees none.
	Relation(ctx context.Context, home string, name Table) (Relation, bool, error)
	// Function describes a call with so many arguments. Its schema may be empty.
	Function(ctx context.Context, schema, name string, args int) (Function, error)
	// Statements returns the SELECTs that the server has run in home, the most frequent first. Each has the
	// literals of one run, or marks in their place. The problem, if there is one, says why some or all are missing.
	Statements(ctx context.Context, home string) ([]string, *Problem, error)
	// Try returns the first rows of a SELECT that has a ? for each argument. It is read-only, and the server ends it after TrialTime.
	Try(ctx context.Context, home, sql string, args []Value, limit int) ([][]Value, error)
}

// TrialTime bounds Dictionary.Try.
const TrialTime = 2 * time.Second

// MaxStatements is how many Dictionary.Statements returns at most.
const MaxStatements = 1000

// A Relation is a table or a view.
type Relation struct {
	Table      Table
	Columns    []Attribute
	PrimaryKey []string
	// View is the query of a view.
	View string
	// Opaque, if set, says why the log does not tell when its rows change, as in "is a foreign table".
	Opaque string
}

// An Attribute is a column, and how a query compares it.
type Attribute struct {
	Column
	NotNull bool
	// Caseless says that texts are equal in any case, and Day that a Date has no time of day.
	Caseless, Day bool
}

// A Function is what is known of one.
type Function struct {
	Aggregate bool
	// Unsteady, if set, says why its result may change while its arguments stay.
	Unsteady string
}

// The reasons for Function.Unsteady.
const (
	UnsteadyBuiltIn = "gives another result from time to time, or from session to session, while no row changes"
	UnsteadyStored  = "is a stored function or one that is not known, and may read any table"
)
