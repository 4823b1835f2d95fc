package query

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlquery"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// This file makes a Reader a sources.Dictionary.

// relationQuery takes a schema or else the home, and a name. The definition of a view spells its names for the session's own search path.
// A partition goes by the name of its root, as its rows do in the log.
const relationQuery = `SELECT c.oid, rn.nspname, root.relname, CASE c.relkind WHEN 'v' THEN pg_get_viewdef(c.oid) ELSE '' END,
		CASE WHEN n.nspname IN ('pg_catalog', 'information_schema') THEN 'is one of the server''s own catalogues'
			WHEN c.relkind = 'm' THEN 'is a materialized view, whose refresh is not in the log'
			WHEN c.relkind NOT IN ('r', 'p', 'v') THEN 'is no ordinary table'
			WHEN c.relpersistence <> 'p' THEN 'is unlogged'
			WHEN c.relrowsecurity THEN 'has row-level security, by which its rows depend on the session'
			ELSE '' END
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		JOIN pg_class root ON root.oid = coalesce(pg_partition_root(c.oid), c.oid) JOIN pg_namespace rn ON rn.oid = root.relnamespace
	WHERE c.relname = $3 AND (n.nspname = $1::text OR $1::text = '' AND (n.nspname = $2 OR n.nspname = ANY (current_schemas(true))))
	ORDER BY n.nspname = $2 DESC, array_position(current_schemas(true), n.nspname) LIMIT 1`

const attributesQuery = `SELECT a.attname, a.atttypid, a.attnotnull, NOT coalesce(l.collisdeterministic, true) OR t.typname = 'citext',
		EXISTS (SELECT FROM pg_index i WHERE i.indrelid = a.attrelid AND i.indisprimary AND a.attnum = ANY (i.indkey))
	FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_collation l ON l.oid = a.attcollation
	WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum`

// Relation implements sources.Dictionary.
func (r *Reader) Relation(ctx context.Context, home string, name sources.Table) (rel sources.Relation, found bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, server.AskTimeout)
	defer cancel()
	var oid uint32
	err := r.db.QueryRow(ctx, relationQuery, name.DB, home, name.Name).Scan(&oid, &rel.Table.DB, &rel.Table.Name, &rel.View, &rel.Opaque)
	if errors.Is(err, pgx.ErrNoRows) {
		return rel, false, nil
	} else if err != nil {
		return rel, false, err
	}
	type attribute struct {
		Name                       string
		Type                       uint32
		NotNull, Caseless, Primary bool
	}
	rows, _ := r.db.Query(ctx, attributesQuery, oid) // CollectRows returns its error
	attributes, err := pgx.CollectRows(rows, pgx.RowToStructByPos[attribute])
	for _, a := range attributes {
		t, err := r.catalog.Types.Resolve(ctx, a.Type)
		if err != nil {
			return rel, false, err
		}
		rel.Columns = append(rel.Columns, sources.Attribute{
			Column:   t.Describe(a.Name, nil),
			NotNull:  a.NotNull,
			Caseless: a.Caseless,
			Day:      t.Base == pgtype.DateOID,
		})
		if a.Primary {
			rel.PrimaryKey = append(rel.PrimaryKey, a.Name)
		}
	}
	return rel, true, err
}

// functionQuery judges all the functions of a name. Those that an extension has written in C count as the server's own.
const functionQuery = `SELECT count(*) = 0 OR bool_or(n.nspname <> 'pg_catalog' AND l.lanname NOT IN ('c', 'internal')),
		coalesce(bool_or(p.prokind = 'a'), false), coalesce(bool_or(p.provolatile = 'v'), false), coalesce(bool_or(p.provolatile = 's'), false)
	FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace JOIN pg_language l ON l.oid = p.prolang
	WHERE p.proname = $2 AND $1::text IN ('', n.nspname::text)`

// ofSession has those STABLE functions that take arguments and read more than the session's formats.
var ofSession = regexp.MustCompile(`^(pg_|has_|current_|txid_|to_reg|crosstab|connectby)|_to_xml|_description$|^(format_type|row_security_active|ts_stat)$`)

// Function implements sources.Dictionary.
func (r *Reader) Function(ctx context.Context, schema, name string, args int) (f sources.Function, _ error) {
	ctx, cancel := context.WithTimeout(ctx, server.AskTimeout)
	defer cancel()
	var stored, volatile, stable bool
	err := r.db.QueryRow(ctx, functionQuery, schema, name).Scan(&stored, &f.Aggregate, &volatile, &stable)
	switch {
	case stored:
		f.Unsteady = sources.UnsteadyStored
	case volatile, stable && (args == 0 || ofSession.MatchString(name)), name == "age" && args == 1:
		f.Unsteady = sources.UnsteadyBuiltIn
	}
	return f, err
}

// Statements implements sources.Dictionary. They are those of the whole database.
func (r *Reader) Statements(ctx context.Context, _ string) ([]string, *sources.Problem, error) {
	ctx, cancel := context.WithTimeout(ctx, server.AskTimeout)
	defer cancel()
	var schema, user string
	var seesAll bool
	err := r.db.QueryRow(ctx, `SELECT coalesce((SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_stat_statements'), ''),
		quote_ident(current_user), pg_has_role('pg_read_all_stats', 'USAGE')`).Scan(&schema, &user, &seesAll)
	if err != nil {
		return nil, nil, err
	}
	grant := "GRANT pg_read_all_stats TO " + user
	absent := &sources.Problem{
		What:   "the server keeps no list of its statements",
		Remedy: "add pg_stat_statements to shared_preload_libraries, restart it, and run CREATE EXTENSION pg_stat_statements; " + grant,
	}
	if schema == "" {
		return nil, absent, nil
	}
	rows, _ := r.db.Query(ctx, `SELECT query FROM `+schema+`.pg_stat_statements
		WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND query ~* '\mselect\M' AND query !~ '\mpg_'
		GROUP BY query ORDER BY sum(calls) DESC, query LIMIT $1`, sources.MaxStatements) // CollectRows returns its error
	texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
	const (
		notLoaded = "55000"
		denied    = "42501"
	)
	switch {
	case server.Code(err) == notLoaded:
		return nil, absent, nil
	case server.Code(err) == denied:
		return nil, &sources.Problem{
			What:   "the role may not read the application's statements",
			Remedy: "run GRANT USAGE ON SCHEMA " + schema + " TO " + user + "; " + grant,
		}, nil
	case !seesAll:
		return texts, &sources.Problem{What: "the role may not read the statements of other roles", Remedy: "run " + grant}, err
	}
	return texts, nil, err
}

// Try implements sources.Dictionary.
func (r *Reader) Try(ctx context.Context, home, sql string, args []sources.Value, limit int) (found [][]sources.Value, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 2*sources.TrialTime)
	defer cancel()
	bounded := sqlquery.Statement{Text: fmt.Sprintf("SELECT * FROM (%s\n) AS q LIMIT %d", sql, limit), Args: args}
	err := r.send(ctx, setting{home, sources.TrialTime}, bounded, nil, func(result *pgconn.ResultReader) (bool, error) {
		columns := result.FieldDescriptions()
		for result.NextRow() {
			row := make([]sources.Value, len(columns))
			for i, cell := range result.Values() {
				t, err := r.catalog.Types.Resolve(ctx, columns[i].DataTypeOID)
				if err != nil {
					return false, err
				}
				row[i].Kind = sources.Null
				if cell != nil {
					row[i] = t.Read(string(cell), nil, r.zone)
				}
			}
			found = append(found, row)
		}
		return true, nil
	})
	return found, err
}
