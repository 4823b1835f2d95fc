package query

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/internal/sqlquery"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// IndexesFor names the indexes of a table that begin with some columns, and that a query may use.
func IndexesFor(ctx context.Context, tx *sql.Tx, t sources.Table, columns []string) (names []string, err error) {
	parts, err := server.NamedRows(ctx, tx, "SHOW INDEX FROM "+server.QuoteTable(t))
	matched := map[string]int{}
	for _, p := range parts {
		name := p["key_name"]
		n := matched[name]
		usable := p["index_type"] == "BTREE" && p["visible"] != "NO" && p["ignored"] != "YES"
		isNextColumn := n < len(columns) && p["seq_in_index"] == strconv.Itoa(n+1) && strings.EqualFold(p["column_name"], columns[n])
		if usable && isNextColumn {
			matched[name]++
			if n+1 == len(columns) {
				names = append(names, name)
			}
		}
	}
	return names, err
}

// Within is Query in an open transaction, on a table whose definition is known, and through one of some indexes.
func (r *Reader) Within(ctx context.Context, tx *sql.Tx, q sources.Query, def *ddl.Table, indexes []string, sets [][]sources.Value) (rows [][]sources.Value, err error) {
	unite := true
	declared := make([]string, len(q.Fields))
	for i, field := range q.Fields {
		name, _, isPath := strings.Cut(field, ".")
		c, _ := def.Column(name)
		unite = unite && c.Type != "bit" // which a UNION gives as digits on some servers
		if !isPath {
			declared[i] = c.Type
		}
	}
	from, err := r.Select(ctx, q)
	if err != nil {
		return nil, err
	}
	// With room for one more, the result is read to its end, which keeps the connection.
	err = r.eachRow(ctx, tx, byIndex(from, q, indexes, sets, unite), q.Fields, declared, sqlquery.Collect(&rows, q.Limit+1))
	return rows, err
}

// byIndex returns the query for some sets that reads only their rows, whatever the statistics say. Where those
// lag behind a bulk load, the server answers an IN by reading the whole of a forced index; an equality it always looks up.
func byIndex(from string, q sources.Query, indexes []string, sets [][]sources.Value, unite bool) sqlquery.Statement {
	if len(indexes) > 0 {
		quoted := make([]string, len(indexes))
		for i, name := range indexes {
			quoted[i] = sqltext.Quote(name)
		}
		from += " FORCE INDEX (" + strings.Join(quoted, ", ") + ")"
	}
	parts := []string{from + " WHERE " + sqlquery.Among(quoteColumns(q.Match), sets).Text}
	if unite && len(indexes) > 0 {
		parts = slices.Repeat([]string{from + " WHERE " + sqlquery.Among(quoteColumns(q.Match), sets[:1]).Text}, len(sets))
	}
	return sqlquery.Statement{Text: fmt.Sprintf("%s LIMIT %d", strings.Join(parts, " UNION ALL "), q.Limit), Args: slices.Concat(sets...)}
}
