package catalog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// probeTimeout bounds a look at a table's rows, with the wait for its lock.
const probeTimeout = 2 * time.Second

// liveRows is the Rows of a database.
type liveRows struct {
	ctx context.Context
	db  *pgxpool.Pool
	// horizon is that of the older Catalog.
	horizon uint32
}

func (r liveRows) exists(query string, id uint32) (found bool, err error) {
	ctx, cancel := context.WithTimeout(r.ctx, probeTimeout)
	defer cancel()
	err = r.db.QueryRow(ctx, "SELECT EXISTS ("+query+")", pgx.QueryExecModeDescribeExec, id).Scan(&found)
	return found, err
}

// AllNewer implements Rows. Without the right to read it, a partition that was made as one is taken to have been empty.
func (r liveRows) AllNewer(m Member) bool {
	const denied = "42501"
	older, err := r.exists("SELECT FROM "+Quote(m.Name)+" WHERE age(xmin) >= age($1::xid)", m.Joined)
	return err == nil && !older || server.Code(err) == denied && m.Born == m.Joined
}

// AnyOlder implements Rows.
func (r liveRows) AnyOlder(m Member) bool {
	older, _ := r.exists("SELECT FROM ONLY "+Quote(m.Name)+" WHERE age(xmin) > age($1::xid)", r.horizon)
	return older
}

// Exists implements Rows.
func (r liveRows) Exists(oid uint32) bool {
	found, _ := r.exists("SELECT FROM pg_class WHERE oid = $1", oid)
	return found
}
