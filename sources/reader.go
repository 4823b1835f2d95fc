package sources

import "context"

// A Reader reads a database as it is now, on the primary. It never writes.
// Its methods may be called concurrently.
type Reader interface {
	// Tables describes the watched tables that exist.
	Tables(ctx context.Context) ([]TableInfo, error)

	// Query returns the rows that q selects, each in the order of q.Fields.
	Query(ctx context.Context, q Query) ([][]Value, error)

	// Sweep calls page with every row of t, a few hundred at a time. It holds
	// no snapshot in between, so page may be slow.
	Sweep(ctx context.Context, t Table, fields []string, page func([][]Value) error) error

	// Check reports the settings, grants and tables that stand in the way of
	// streaming. An error means that the server could not be asked.
	Check(ctx context.Context) ([]Problem, error)
}

// A Query selects rows either by SQL, with a ? for each of Args, or from
// Table, where each field of Match equals its element of Args.
type Query struct {
	SQL    string
	Table  Table
	Match  []string
	Args   []Value
	Fields []string
	// Limit is the most rows to return.
	Limit int
}

// TableInfo describes a table or a collection.
type TableInfo struct {
	Table Table
	// Columns is nil for a collection.
	Columns []Column
	// Fields are those of a collection whose kinds are known, once for each kind.
	Fields []Column
	// Keys are the unique keys, the primary one first.
	Keys [][]string
	// Rows is the server's estimate.
	Rows int64
	// KeyOnly says that the log has only the primary key of an old row.
	KeyOnly bool
}

// A Column says what values a column can hold.
type Column struct {
	Name string
	Kind Kind
	// Labels are the values of an ENUM or, with Set, the members of a SET.
	Labels []string
	Set    bool
	// Size is the length of a BINARY(n).
	Size int
}

// A Problem is something for an operator to mend.
type Problem struct {
	// Warning says that streaming works, though not as well as it could.
	Warning bool
	// Note marks a warning that is only advice, and which most setups need not take.
	Note   bool
	What   string
	Remedy string
}
