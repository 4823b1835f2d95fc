package sources

import "context"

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
	// KeyOnly says that the log has only the primary key of an old row.
	KeyOnly bool
	// Unreadable, if set, says why a query of it fails, and what to do.
	Unreadable string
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
	// Element describes those of an array, if they have one type.
	Element *Column
	// Usual says that Kind is only what new values must have. Older ones may have any.
	Usual bool
}

// Unlisted describes tables of which nothing is known but that they are watched.
func Unlisted(names []Table) (tables []TableInfo) {
	for _, t := range names {
		tables = append(tables, TableInfo{Table: t, Unlisted: true})
	}
	return tables
}

// Tables describes all the watched tables of s, by whichever means it has, and says which cannot be followed.
func Tables(ctx context.Context, s Source) (tables []TableInfo, faults map[Table]Problem, err error) {
	switch s := s.(type) {
	case Catalog:
		names, err := s.Names(ctx)
		if err != nil {
			return nil, nil, err
		}
		return s.Inspect(ctx, names)
	case Sampler:
		tables, err = s.SampleTables(ctx)
	}
	return tables, nil, err
}

// SomeRows returns up to q.Limit rows of q.Table, by whichever means s has.
func SomeRows(ctx context.Context, s Source, q Query) ([][]Value, error) {
	switch s := s.(type) {
	case Reader:
		return Collect(ctx, s, q)
	case Sampler:
		return s.SampleRows(ctx, q)
	}
	return nil, nil
}
