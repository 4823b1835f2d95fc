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

// AwaitReplicas implements sources.ReplicaWaiter.
func (s *Source) AwaitReplicas(ctx context.Context, p sources.Position) ([]string, error) {

	at, err := position.Decode(p)
	if err != nil {
		return nil, err
	}
	return s.waiter.Await(ctx, func() []replicas.State {
		states := make([]replicas.State, len(s.replicas))
		for i, db := range s.replicas {
			states[i].Name = s.opts.Replicas[i]
			states[i].Applied, states[i].Err = applied(ctx, db, at.Point)
		}
		// What a failover has lost will never arrive. The stream raises the gap for it.
		if slices.ContainsFunc(states, func(r replicas.State) bool { return !r.Applied && r.Err == nil }) {
			if now, err := s.locate(ctx, sources.Target{}); err == nil && !now.Reached(at.Point) {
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
