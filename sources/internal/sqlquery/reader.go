// Package sqlquery turns the queries of rules into SQL. What differs between databases is a Dialect.
package sqlquery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// A Dialect is one kind of SQL database. Its methods may be called concurrently.
type Dialect interface {
	// Quote returns a name as an identifier that cannot be read as anything else.
	Quote(name string) string
	// Columns returns the quoted column that holds each of some fields.
	Columns(ctx context.Context, t sources.Table, fields []string) ([]string, error)
	// Matching returns the condition that the fields q.Match equal one of the sets, of which there is at least one.
	Matching(ctx context.Context, q sources.Query, sets [][]sources.Value) (Statement, error)
	// EachRow runs a statement that stands for q, read-only, and visits q.Fields of each row until visit returns false.
	EachRow(ctx context.Context, q sources.Query, st Statement, visit func([]sources.Value) bool) error
	// Combine returns one statement that gives the rows of q.SQL for each set, with the index of the set in SetColumn.
	// It returns errors.ErrUnsupported if those might differ from the rows that each set gives alone.
	Combine(ctx context.Context, q sources.Query, sets [][]sources.Value) (Statement, error)
	// PagingKey returns a unique key for which "greater than the last row's values" means "after that row", or nil.
	PagingKey(ctx context.Context, t sources.Table) ([]string, error)
}

// ErrNoColumn is the error of a Dialect for a field that a table or a result lacks.
var ErrNoColumn = errors.New("there is no column")

// A Reader has those methods of a sources.Reader that read rows.
type Reader struct{ dialect Dialect }

// NewReader returns the Reader of a database.
func NewReader(d Dialect) Reader { return Reader{d} }

// Query implements sources.Reader.
func (r Reader) Query(ctx context.Context, q sources.Query, sets [][]sources.Value, visit func([]sources.Value) error) (err error) {
	condition := Statement{Text: "TRUE"}
	switch {
	case len(q.Match) == 0:
	case len(sets) == 0:
		return nil
	default:
		condition, err = r.dialect.Matching(ctx, q, sets)
	}
	if err != nil {
		return err
	}
	from, err := r.Select(ctx, q)
	if err != nil {
		return err
	}
	return r.eachRow(ctx, q, Statement{fmt.Sprintf("%s WHERE %s LIMIT %d", from, condition.Text, q.Limit), condition.Args}, visit)
}

// Select returns the statement that reads q.Fields of all the rows of q.Table.
func (r Reader) Select(ctx context.Context, q sources.Query) (string, error) {
	columns, err := r.dialect.Columns(ctx, q.Table, q.Fields)
	return "SELECT " + cmp.Or(strings.Join(columns, ", "), "1") + " FROM " + r.dialect.Quote(q.Table.DB) + "." + r.dialect.Quote(q.Table.Name), err
}

// SetColumn tells which set of arguments found a row.
const SetColumn = "invalidator set"

// Union gives each set its own copy of a query, so that its LIMIT, DISTINCT or GROUP BY means what it does alone.
func Union(d Dialect, query string, sets [][]sources.Value) (Statement, error) {
	if len(sets) > sources.MaxUnited {
		return Statement{}, errors.ErrUnsupported
	}
	copies := make([]string, len(sets))
	for i := range sets {
		copies[i] = fmt.Sprintf("SELECT q.*, %d AS %s FROM (%s\n) AS q", i, d.Quote(SetColumn), query)
	}
	return Statement{strings.Join(copies, " UNION ALL "), slices.Concat(sets...)}, nil
}

// QueryEach implements sources.Reader.
func (r Reader) QueryEach(ctx context.Context, q sources.Query, sets [][]sources.Value, visit func(int, []sources.Value) error) error {
	ofFirst := func(row []sources.Value) error { return visit(0, row) }
	switch {
	case len(sets) == 0:
		return nil
	case len(sets) == 1 && q.SQL == "":
		return r.Query(ctx, q, sets, ofFirst)
	case len(sets) == 1:
		return r.eachRow(ctx, q, Statement{q.SQL, sets[0]}, ofFirst)
	case q.SQL == "":
		return errors.ErrUnsupported
	}
	combined, err := r.dialect.Combine(ctx, q, sets)
	if err != nil {
		return err
	}
	fields := len(q.Fields)
	q.Fields = append(slices.Clip(q.Fields), SetColumn)
	return r.eachRow(ctx, q, combined, func(row []sources.Value) error {
		set, _ := strconv.Atoi(row[fields].Text) // the statement has made it
		return visit(set, row[:fields])
	})
}

// eachRow visits up to q.Limit rows of a statement.
func (r Reader) eachRow(ctx context.Context, q sources.Query, st Statement, visit func([]sources.Value) error) error {
	var refusal error
	left := q.Limit
	err := r.dialect.EachRow(ctx, q, st, func(row []sources.Value) bool {
		if left == 0 {
			return false
		}
		left--
		refusal = visit(row)
		return refusal == nil
	})
	return cmp.Or(refusal, err)
}

// Collect returns a visitor that appends rows to a list, and stops at the first that is past a limit.
func Collect(rows *[][]sources.Value, limit int) func([]sources.Value) bool {
	return func(row []sources.Value) bool {
		if len(*rows) == limit {
			return false
		}
		*rows = append(*rows, row)
		return true
	}
}
