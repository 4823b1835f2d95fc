package query

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// This file and functions.go make a Reader a sources.Dictionary.

// Relation implements sources.Dictionary.
func (r *Reader) Relation(ctx context.Context, home string, name sources.Table) (rel sources.Relation, found bool, err error) {
	rel.Table = sources.Table{DB: cmp.Or(name.DB, home), Name: name.Name}
	ask := func(columns, view, rest string, visit func(row []string)) {
		if err == nil {
			err = r.eachAbout(ctx, []sources.Table{rel.Table}, columns, view, rest, func(_ int, row []string) { visit(row) })
		}
	}
	var isView bool
	ask("TABLE_TYPE, ENGINE", "TABLES", "", func(row []string) {
		found = true
		isView = row[0] == "VIEW"
		if slices.Contains([]string{"SYSTEM VIEW", "SEQUENCE"}, row[0]) || slices.Contains([]string{"PERFORMANCE_SCHEMA", "FEDERATED", "CONNECT", "SPIDER"}, row[1]) {
			rel.Opaque = "is no ordinary table"
		}
	})
	ask("COLUMN_NAME, DATA_TYPE, IS_NULLABLE, COLLATION_NAME", "COLUMNS", "ORDER BY ORDINAL_POSITION", func(row []string) {
		rel.Columns = append(rel.Columns, sources.Attribute{
			Column:   sources.Column{Name: row[0], Kind: ddl.KindOf(row[1])},
			NotNull:  row[2] == "NO",
			Caseless: strings.HasSuffix(row[3], "_ci"),
			Day:      row[1] == "date",
		})
	})
	ask("COLUMN_NAME", "STATISTICS", "AND INDEX_NAME = 'PRIMARY' ORDER BY SEQ_IN_INDEX", func(row []string) { rel.PrimaryKey = append(rel.PrimaryKey, row[0]) })
	if isView {
		ask("VIEW_DEFINITION", "VIEWS", "", func(row []string) { rel.View = row[0] })
		if rel.View == "" {
			rel.Opaque = "is a view whose query the user may not see; run GRANT SHOW VIEW ON " + server.QuoteTable(rel.Table) + " TO the user"
		}
	}
	return rel, found, r.server.Named(err)
}

// statementsQuery prefers a sample, which only MySQL has, unless that has been cut short.
const statementsQuery = `SELECT /*!80003 IF(LENGTH(QUERY_SAMPLE_TEXT) BETWEEN 1 AND @@performance_schema_max_sql_text_length - 8, QUERY_SAMPLE_TEXT, */ DIGEST_TEXT /*!80003 ) */
	FROM performance_schema.events_statements_summary_by_digest
	WHERE (SCHEMA_NAME = ? OR SCHEMA_NAME IS NULL) AND (DIGEST_TEXT LIKE 'SELECT %FROM %' OR DIGEST_TEXT LIKE 'WITH %' OR DIGEST_TEXT LIKE '( SELECT %' OR DIGEST_TEXT LIKE 'SELECT %...')
	ORDER BY COUNT_STAR DESC, DIGEST LIMIT ?`

// Statements implements sources.Dictionary. It adds those that sessions have prepared just now.
func (r *Reader) Statements(ctx context.Context, home string) (texts []string, _ *sources.Problem, _ error) {
	facts, err := server.TextRow(ctx, r.server.DB, "SELECT @@performance_schema, CURRENT_USER()")
	if err != nil {
		return nil, nil, r.server.Named(err)
	}
	if facts[0] == "0" {
		return nil, &sources.Problem{What: "the server keeps no list of its statements", Remedy: "start it with performance_schema = ON"}, nil
	}
	rows, err := server.TextRows(ctx, r.server.DB, statementsQuery, home, sources.MaxStatements)
	const denied = 1142
	if e, isServers := errors.AsType[*mysql.MySQLError](err); isServers && e.Number == denied {
		at := strings.LastIndex(facts[1], "@")
		grant := fmt.Sprintf("run GRANT SELECT ON performance_schema.* TO '%s'@'%s'", facts[1][:at], facts[1][at+1:])
		return nil, &sources.Problem{What: "the user may not read the application's statements", Remedy: grant}, nil
	}
	prepared, _ := server.TextRows(ctx, r.server.DB, "SELECT DISTINCT SQL_TEXT FROM performance_schema.prepared_statements_instances ORDER BY 1 LIMIT ?", sources.MaxStatements) // the grant may be narrower
	var problem *sources.Problem
	for _, row := range append(rows, prepared...) {
		if strings.HasSuffix(row[0], "...") {
			problem = &sources.Problem{
				What:   "the server has cut some statements short",
				Remedy: "raise max_digest_length and performance_schema_max_digest_length",
			}
		} else {
			texts = append(texts, row[0])
		}
	}
	return texts[:min(len(texts), sources.MaxStatements)], problem, r.server.Named(err)
}

// Try implements sources.Dictionary.
func (r *Reader) Try(ctx context.Context, home, query string, args []sources.Value, limit int) (found [][]sources.Value, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*sources.TrialTime)
	defer cancel()
	err = r.readOnly(ctx, home, func(tx *sql.Tx) error {
		const set = "SET /*!50708 max_execution_time = %v, */ /*M! max_statement_time = %v, */ sql_select_limit = %v"
		if _, err := tx.ExecContext(ctx, fmt.Sprintf(set, sources.TrialTime.Milliseconds(), sources.TrialTime.Seconds(), limit)); err != nil {
			return err
		}
		found, err = r.firstRows(ctx, tx, query, args, limit)
		_, unset := tx.ExecContext(ctx, fmt.Sprintf(set, "DEFAULT", "DEFAULT", "DEFAULT")) // it fails only with the connection
		return cmp.Or(err, unset)
	})
	return found, withoutValues(err)
}

// firstRows runs a query, and returns at most so many rows.
func (r *Reader) firstRows(ctx context.Context, tx *sql.Tx, query string, args []sources.Value, limit int) (found [][]sources.Value, _ error) {
	rows, err := tx.QueryContext(ctx, query, parameters(args)...) //nolint:rowserrcheck // EachRow does
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil {
		return nil, err
	}
	err = server.EachRow(rows, func(cells []sql.RawBytes) bool {
		row := make([]sources.Value, len(cells))
		for i, cell := range cells {
			row[i] = selected(typeName(types[i]), cell, r.zone)
		}
		found = append(found, row)
		return len(found) < limit
	})
	return found, err
}
