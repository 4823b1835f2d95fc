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

// A BulkReader is a Reader that serves many rows with one query. Its methods take
// sets of arguments in place of q.Args, and q.Limit counts the rows of all.
type BulkReader interface {
	Reader

	// QueryAny returns the rows of q.Table that match any of the sets.
	QueryAny(ctx context.Context, q Query, sets [][]Value) ([][]Value, error)

	// QueryEach returns the rows of each set apart. It gives errors.ErrUnsupported
	// for several sets if only one query each is sure to give the same rows.
	QueryEach(ctx context.Context, q Query, sets [][]Value) ([][][]Value, error)

	// Describe returns what is known of the kinds of q.Fields, without reading rows.
	Describe(ctx context.Context, q Query) ([]Column, error)

	// Passing reports whether a query that failed with err may succeed when it is repeated.
	Passing(err error) bool
}

// An Inspector is a Reader that can look at a few tables at a time, so that many
// cost little at any one moment.
type Inspector interface {
	// CheckServer is the part of Check that concerns no one table.
	CheckServer(ctx context.Context) ([]Problem, error)

	// Names lists all that is watched and exists, views too.
	Names(ctx context.Context) ([]Table, error)

	// Inspect describes those of some watched tables that exist, and says which of
	// them cannot be followed.
	Inspect(ctx context.Context, tables []Table) ([]TableInfo, map[Table]Problem, error)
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
	// Indexes are the columns of every index, the unique ones too.
	Indexes     [][]string
	ForeignKeys []ForeignKey
	// Rows is the server's estimate.
	Rows int64
	// KeyOnly says that the log has only the primary key of an old row.
	KeyOnly bool
	// Unlisted says that the source cannot list its tables, so a glob may fit others too.
	Unlisted bool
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

// A Sampler is a Reader whose tables declare no columns.
type Sampler interface {
	// SamplePaths returns those that lead to plain values in a few rows of t.
	SamplePaths(ctx context.Context, t Table) ([]string, error)
}
