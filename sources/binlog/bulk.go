package binlog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	driver "github.com/go-sql-driver/mysql"

	"github.com/invalidator/invalidator/internal/text/sqltext"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/internal/misuse"
)

// QueryAny implements sources.BulkReader.
func (s *Source) QueryAny(ctx context.Context, q sources.Query, sets [][]sources.Value) ([][]sources.Value, error) {
	if err := misuse.CheckAny(q, sets); err != nil || len(sets) == 0 {
		return nil, err
	}
	q, err := s.selectRuns(ctx, q, sets)
	if err != nil {
		return nil, err
	}
	return s.Query(ctx, q)
}

func selectAny(q sources.Query, sets [][]sources.Value) sources.Query {
	return selectWhere(q, isAmong(q.Match, len(sets)), slices.Concat(sets...))
}

// isAmong returns the condition that some columns are one of so many sets.
func isAmong(columns []string, sets int) string {
	tuple := "(?" + strings.Repeat(", ?", len(columns)-1) + ")"
	return fmt.Sprintf("(%s) IN (%s)", quoteColumns(columns), strings.Join(slices.Repeat([]string{tuple}, sets), ", "))
}

func selectWhere(q sources.Query, condition string, args []sources.Value) sources.Query {
	q.SQL = fmt.Sprintf("%s WHERE %s LIMIT %d", selectFrom(q.Table, q.Fields), condition, q.Limit)
	q.Args = args
	return q
}

// setColumn tells, in a UNION, which set of arguments found a row.
const setColumn = "invalidator set"

// QueryEach implements sources.BulkReader. Each set has its own copy of the query in
// one UNION ALL, so that its LIMIT, DISTINCT or GROUP BY means what it does alone.
func (s *Source) QueryEach(ctx context.Context, q sources.Query, sets [][]sources.Value) ([][][]sources.Value, error) {
	switch len(sets) {
	case 0:
		return nil, nil
	case 1:
		q.Args = sets[0]
		rows, err := s.Query(ctx, q)
		return [][][]sources.Value{rows}, err
	}
	q.Args = sets[0]
	if err := s.mayUnite(ctx, q); err != nil {
		return nil, err
	}
	parts := make([]string, len(sets))
	for i := range sets {
		parts[i] = fmt.Sprintf("SELECT q.*, %d AS %s FROM (%s\n) AS q", i, sqltext.Quote(setColumn), q.SQL)
	}
	fields := len(q.Fields)
	q.SQL, q.Args, q.Fields = strings.Join(parts, " UNION ALL "), slices.Concat(sets...), append(slices.Clip(q.Fields), setColumn)
	rows, err := s.Query(ctx, q)
	each := make([][][]sources.Value, len(sets))
	for _, row := range rows {
		i, _ := strconv.Atoi(row[fields].Text) // it is one of those above
		each[i] = append(each[i], row[:fields])
	}
	return each, err
}

// mayUnite returns errors.ErrUnsupported if a UNION could give other values than q does alone.
func (s *Source) mayUnite(ctx context.Context, q sources.Query) error {
	may, known := s.unions.Load(q.SQL)
	if !known {
		types, err := s.resultTypes(ctx, q)
		if err != nil && s.Passing(err) {
			return err
		}
		// A UNION gives a BIT as digits on some servers.
		may = err == nil && q.SQL != "" && !selectsArguments(q.SQL) && !slices.ContainsFunc(types, func(t *sql.ColumnType) bool { return typeName(t) == "bit" })
		s.unions.Store(q.SQL, may)
	}
	if !may.(bool) {
		return errors.ErrUnsupported
	}
	return nil
}

// selectsArguments reports whether the type of a result may depend on an argument, or
// a variable may carry over from one copy of a query to the next.
func selectsArguments(query string) bool {
	tokens, err := sqltext.Split(query, sqltext.Mode{})
	var lists []int // the depths of the select lists that are open
	for _, t := range tokens {
		for len(lists) > 0 && (t.Depth < lists[len(lists)-1] || t.Depth == lists[len(lists)-1] && t.Is("FROM")) {
			lists = lists[:len(lists)-1]
		}
		switch {
		case t.Is("SELECT", "VALUES"):
			lists = append(lists, t.Depth)
		case t.Is("?") && len(lists) > 0, t.Is("@"):
			return true
		}
	}
	return err != nil
}

// resultTypes asks for the columns of q's result, and none of its rows.
func (s *Source) resultTypes(ctx context.Context, q sources.Query) (types []*sql.ColumnType, err error) {
	if q.SQL == "" {
		q.SQL, q.Args = selectFrom(q.Table, q.Fields), nil
	}
	err = s.readOnly(ctx, q.Table.DB, func(tx *sql.Tx) error {
		rows, err := tx.QueryContext(ctx, "SELECT q.* FROM ("+q.SQL+"\n) AS q LIMIT 0", parameters(q.Args)...)
		if err != nil {
			return err
		}
		defer rows.Close()
		types, err = rows.ColumnTypes()
		return errors.Join(err, rows.Err())
	})
	return types, s.named(err)
}

// Describe implements sources.BulkReader.
func (s *Source) Describe(ctx context.Context, q sources.Query) (columns []sources.Column, err error) {
	if selectsArguments(q.SQL) {
		return nil, nil
	}
	types, err := s.resultTypes(ctx, q)
	for _, t := range types {
		columns = append(columns, sources.Column{Name: t.Name(), Kind: ddl.KindOf(typeName(t))})
	}
	return columns, err
}

// passingErrors are those of a server that is full, short of memory, stopping or starting;
// of a lock, a deadlock or a kill; and of a table that was redefined meanwhile.
var passingErrors = []uint16{1037, 1038, 1040, 1041, 1047, 1053, 1135, 1203, 1205, 1213, 1226, 1317, errTableChanged, 1461, 1615, 1927, 1969, 3024, 3032, 4031}

// Passing implements sources.BulkReader.
func (*Source) Passing(err error) bool {
	if e, ok := errors.AsType[*driver.MySQLError](err); ok {
		return slices.Contains(passingErrors, e.Number)
	}
	return !errors.Is(err, errNoResultColumn)
}
