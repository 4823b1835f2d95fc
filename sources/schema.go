package sources

// A Schema tells how the watched tables are joined at the place of one batch. It may be
// asked only while that batch is being emitted. Two that are equal give the same answers.
type Schema interface {
	// Tables returns the watched tables that fit a pattern and are not known to be absent.
	Tables(pattern Table) []Table
	// ForeignKeys returns those of a table that refer to watched ones.
	ForeignKeys(child Table) []ForeignKey
	// PrimaryKey returns the one column that is that of t, or "". The rows of a watch that is InJoin have it.
	PrimaryKey(t Table) string
	// ExactKinds lists the kinds of value that equal a column only if they have its very text.
	ExactKinds(t Table, column string) []Kind
}

// A ForeignKey says that Columns of one table refer to those of Parent.
type ForeignKey struct {
	Columns []string
	Parent  Table
	Refers  []string
}
