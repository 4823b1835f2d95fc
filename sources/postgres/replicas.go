package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/replicas"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// readReplicas tells how far the standbys of a database have come.
type readReplicas struct {
	*database
	waiter *replicas.Waiter
}

// AwaitReplicas implements sources.ReplicaWaiter.
func (r readReplicas) AwaitReplicas(ctx context.Context, p sources.Position) ([]string, error) {
	at, err := decode(p)
	if err != nil {
		return nil, err
	}
	return r.waiter.Await(ctx, func() []replicas.State {
		// What a failover has lost will never arrive. The stream raises the gap for it.
		primary, err := server.ReadPulse(ctx, r.db)
		if err == nil {
			at.LSN = min(at.LSN, primary.Flushed)
		}
		states := make([]replicas.State, len(r.opts.Replicas))
		for i, db := range r.replicas {
			states[i].Name = r.opts.Replicas[i]
			states[i].Applied, states[i].Err = replayed(ctx, db, at, primary.Identity)
		}
		return states
	})
}

// replayed reports whether a replica's readers see all up to a position. They do if it has become the primary.
func replayed(ctx context.Context, db *pgxpool.Pool, at position, primary server.Identity) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, server.AskTimeout)
	defer cancel()
	var follows bool
	var lsn pglogrepl.LSN
	err := db.QueryRow(ctx, `SELECT pg_is_in_recovery() AND (SELECT system_identifier::text FROM pg_control_system()) = $1,
		coalesce(pg_last_wal_replay_lsn(), '0/0')::text`, at.System).Scan(&follows, &lsn)
	if err != nil || follows {
		return err == nil && lsn >= at.LSN, err
	}
	if own, err := server.ReadPulse(ctx, db); err == nil && own.Identity == primary {
		return true, nil
	}
	return false, errors.New("it is not a physical standby of this primary")
}

// standbys are those that stream from the primary. How far they are is NULL without the role pg_read_all_stats.
const standbys = "pg_stat_replication r JOIN pg_stat_activity a USING (pid) WHERE a.datid IS NULL"

// ListReplicas implements sources.ReplicaLister. Standbys with one name and one address count as the slowest of them.
func (r readReplicas) ListReplicas(ctx context.Context) ([]sources.Replica, error) {
	ctx, cancel := context.WithTimeout(ctx, server.AskTimeout)
	defer cancel()
	rows, err := r.db.Query(ctx, `SELECT concat(r.application_name, ' at ', host(r.client_addr)), min(r.replay_lsn)::text
		FROM `+standbys+` AND r.replay_lsn IS NOT NULL GROUP BY 1`)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (sources.Replica, error) {
		var name string
		var applied pglogrepl.LSN
		err := row.Scan(&name, &applied)
		return sources.Replica{Name: name, Has: func(p sources.Position) bool {
			at, err := decode(p)
			return err != nil || applied >= at.LSN
		}}, err
	})
}
