package mongostream

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/replicas"
)

// AwaitReplicas implements sources.ReplicaWaiter, for every secondary of a replica
// set. It needs the role clusterMonitor.
func (s *Source) AwaitReplicas(ctx context.Context, p sources.Position) ([]string, error) {

	at, err := decodePosition(p)
	if err != nil {
		return nil, err
	}
	return s.waiter.Await(ctx, func() []replicas.State { return s.secondaries(ctx, at.time()) })
}

func (s *Source) secondaries(ctx context.Context, t bson.Timestamp) []replicas.State {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var status struct {
		Members []struct {
			Name   string `bson:"name"`
			State  string `bson:"stateStr"`
			Optime struct {
				Time bson.Timestamp `bson:"ts"`
			} `bson:"optime"`
		} `bson:"members"`
	}
	err := s.client().Database("admin").RunCommand(ctx, bson.D{{Key: "replSetGetStatus", Value: 1}}).Decode(&status)
	states := []replicas.State{{Name: "the replica set", Applied: err == nil, Err: err}}
	for _, m := range status.Members {
		switch m.State {
		case "PRIMARY", "ARBITER":
		case "SECONDARY":
			states = append(states, replicas.State{Name: m.Name, Applied: !m.Optime.Time.Before(t)})
		default:
			states = append(states, replicas.State{Name: m.Name, Err: errors.New("its state is " + m.State)})
		}
	}
	return states
}
