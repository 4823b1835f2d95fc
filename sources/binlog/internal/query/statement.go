package query

import (
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// A statement is SQL, or a part of some, with an argument for each ?.
type statement struct {
	text string
	args []sources.Value
}

// isAmong returns the condition that some columns equal one of the sets.
func isAmong(columns []string, sets [][]sources.Value) statement {
	if len(sets) == 1 {
		var equalities []string
		for _, column := range columns {
			equalities = append(equalities, quoteColumns([]string{column})+" = ?")
		}
		return statement{strings.Join(equalities, " AND "), sets[0]}
	}
	tuple := "(?" + strings.Repeat(", ?", len(columns)-1) + ")"
	return statement{fmt.Sprintf("(%s) IN (%s)", quoteColumns(columns), strings.Join(slices.Repeat([]string{tuple}, len(sets)), ", ")), slices.Concat(sets...)}
}

func selectWhere(q sources.Query, condition statement) statement {
	return statement{fmt.Sprintf("%s WHERE %s LIMIT %d", selectFrom(q.Table, q.Fields), condition.text, q.Limit), condition.args}
}

// selectByIndex returns the query for some sets that reads only their rows, whatever the statistics say. Where those
// lag behind a bulk load, the server answers an IN by reading the whole of a forced index; an equality it always looks up.
func selectByIndex(q sources.Query, indexes []string, sets [][]sources.Value, unite bool) statement {
	from := selectFrom(q.Table, q.Fields)
	if len(indexes) > 0 {
		quoted := make([]string, len(indexes))
		for i, name := range indexes {
			quoted[i] = sqltext.Quote(name)
		}
		from += " FORCE INDEX (" + strings.Join(quoted, ", ") + ")"
	}
	parts := []string{from + " WHERE " + isAmong(q.Match, sets).text}
	if unite && len(indexes) > 0 {
		parts = slices.Repeat([]string{from + " WHERE " + isAmong(q.Match, sets[:1]).text}, len(sets))
	}
	return statement{fmt.Sprintf("%s LIMIT %d", strings.Join(parts, " UNION ALL "), q.Limit), slices.Concat(sets...)}
}

func selectFrom(t sources.Table, fields []string) string {
	if len(fields) == 0 {
		return "SELECT 1 FROM " + server.QuoteTable(t)
	}
	return "SELECT " + quoteColumns(fields) + " FROM " + server.QuoteTable(t)
}

// quoteColumns lists the columns that hold fields.
func quoteColumns(fields []string) string {
	columns := make([]string, len(fields))
	for i, f := range fields {
		column, _, _ := strings.Cut(f, ".")
		columns[i] = sqltext.Quote(column)
	}
	return strings.Join(columns, ", ")
}
