package catalog

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// probeTimeout bounds a look at a table's rows, with the wait for its lock.
const probeTimeout = 2 * time.Second

// A Census is what one relation held at one moment.
type Census struct {
	OID uint32
	// Known says that it could be counted. Only then is the rest set.
	Known    bool
	Snapshot server.Snapshot
	// Rows are those that the snapshot shows, and Deleted those that the server's statistics know to have come and gone.
	Rows, Deleted int64
}

// IsUnused reports whether the relation is known never to have shown a row.
func (c Census) IsUnused() bool { return c.Known && c.Rows == 0 && c.Deleted == 0 }

// liveRows is the Rows of a database.
type liveRows struct {
	ctx context.Context
	db  *pgxpool.Pool
	// horizon is that of the older Catalog.
	horizon uint32
}

// probe scans the one row of a query. It is the server that gives up on a slow one, so that the connection lasts.
func (r liveRows) probe(query string, argument any, into ...any) error {
	ctx, cancel := context.WithTimeout(r.ctx, server.AskTimeout)
	defer cancel()
	return pgx.BeginFunc(ctx, r.db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SET LOCAL statement_timeout = "+strconv.FormatInt(probeTimeout.Milliseconds(), 10)); err != nil {
			return err
		}
		return tx.QueryRow(ctx, query, pgx.QueryExecModeDescribeExec, argument).Scan(into...)
	})
}

// exists is false in doubt.
func (r liveRows) exists(query string, id uint32) (found bool) {
	return r.probe("SELECT EXISTS ("+query+")", id, &found) == nil && found
}

// Count implements Rows. A relation whose file is empty needs no grant.
func (r liveRows) Count(m Member) Census {
	c := Census{OID: m.OID}
	if m.Kind != Plain {
		return c
	}
	if r.exists("SELECT WHERE pg_relation_size($1::oid) = 0 AND pg_stat_get_tuples_deleted($1) = 0", m.OID) {
		c.Known = true
		return c
	}
	err := r.probe("SELECT pg_current_snapshot()::text, count(*), pg_stat_get_tuples_deleted($1) FROM ONLY "+Quote(m.Name), m.OID, &c.Snapshot, &c.Rows, &c.Deleted)
	c.Known = err == nil
	return c
}

// AnyOlder implements Rows.
func (r liveRows) AnyOlder(m Member) bool {
	return r.exists("SELECT FROM ONLY "+Quote(m.Name)+" WHERE age(xmin) > age($1::xid)", r.horizon)
}

// Repacked implements Rows. The transaction that gave the table its file also gave one to each index that it had. So that
// transaction is no later than the earliest to have last changed the definition of the table or of such an index.
func (r liveRows) Repacked(m Member) bool {
	return r.exists("SELECT FROM ONLY "+Quote(m.Name)+` WHERE age(xmin) > (
		SELECT max(greatest(age(t.xmin), age(i.xmin))) FROM pg_class t JOIN pg_index ON indrelid = t.oid JOIN pg_class i ON i.oid = indexrelid
		WHERE t.oid = $1 AND i.oid < t.relfilenode)`, m.OID)
}

// Exists implements Rows.
func (r liveRows) Exists(oid uint32) bool {
	return r.exists("SELECT FROM pg_class WHERE oid = $1", oid)
}

// isEmpty is false in doubt.
func (r liveRows) isEmpty(m Member) bool {
	return r.exists("SELECT WHERE $1::oid <> 0 AND NOT EXISTS (SELECT FROM ONLY "+Quote(m.Name)+")", m.OID)
}

// withEmptyFiles returns those of some relations that have one.
func (r liveRows) withEmptyFiles(relations []uint32) (empty []uint32, _ error) {
	err := r.probe("SELECT array_agg(oid) FROM unnest($1::oid[]) oid WHERE pg_relation_size(oid) = 0", relations, &empty)
	return empty, err
}
