package binlog

import (
	"context"
	"database/sql"
	"errors"
	"slices"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/internal/replicas"
)

// readReplicas is the sources.ReplicaWaiter of a server.
type readReplicas struct {
	primary rewinder
	// pools has one for each of the addresses.
	addresses []string
	pools     []*sql.DB
	waiter    *replicas.Waiter
}

func openReplicas(primary *server.Server, opts Options) (*readReplicas, error) {
	r := &readReplicas{primary: rewinder{primary}, addresses: opts.Replicas, waiter: replicas.NewWaiter(opts.ReplicaTimeout, opts.Logger)}
	for _, address := range opts.Replicas {
		pool, err := server.Endpoint{Address: address, User: opts.User, Password: opts.Password, TLS: opts.TLS}.Pool()
		if err != nil {
			return nil, errors.Join(err, r.closePools())
		}
		r.pools = append(r.pools, pool)
	}
	return r, nil
}

func (r *readReplicas) closePools() (err error) {
	for _, pool := range r.pools {
		err = errors.Join(err, pool.Close())
	}
	return err
}

// AwaitReplicas implements sources.ReplicaWaiter.
func (r *readReplicas) AwaitReplicas(ctx context.Context, p sources.Position) ([]string, error) {
	at, err := position.Decode(p)
	if err != nil {
		return nil, err
	}
	lags := func(s replicas.State) bool { return !s.Applied && s.Err == nil }
	return r.waiter.Await(ctx, func() []replicas.State {
		states := make([]replicas.State, len(r.pools))
		for i, pool := range r.pools {
			states[i].Name = r.addresses[i]
			states[i].Applied, states[i].Err = applied(ctx, pool, at.Point)
		}
		// What a failover has lost will never arrive. The stream raises the gap for it.
		if slices.ContainsFunc(states, lags) {
			now, err := r.primary.locate(ctx, sources.Target{})
			if err == nil && !now.Reached(at.Point) {
				at = now
			}
		}
		return states
	})
}

// applied waits up to a second for a replica to reach p.
func applied(ctx context.Context, db *sql.DB, p position.Point) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, server.DialTimeout)
	defer cancel()
	if p.GTIDs != nil {
		row, err := server.TextRow(ctx, db, "SELECT WAIT_FOR_EXECUTED_GTID_SET(?, 1)", p.GTIDs.String())
		return err == nil && row[0] == "0", err
	}
	row, err := server.TextRow(ctx, db, "SELECT MASTER_POS_WAIT(?, ?, 1)", p.File, p.Offset)
	if err == nil && row[0] == "" {
		err = errors.New("it is not replicating")
	}
	return err == nil && row[0] != "-1", err
}
