package mongostream

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/replicas"
)

// secondaries tells how far those of a replica set have come.
type secondaries struct {
	*deployment
	waiter *replicas.Waiter
}

// AwaitReplicas implements sources.ReplicaWaiter, for every secondary of a replica
// set. It needs the role clusterMonitor.
func (s *secondaries) AwaitReplicas(ctx context.Context, p sources.Position) ([]string, error) {
	at, err := decodePosition(p)
	if err != nil {
		return nil, err
	}
	return s.waiter.Await(ctx, func() []replicas.State { return s.states(ctx, at.time()) })
}

// states says of each secondary whether it has applied the oplog up to a time.
func (s *secondaries) states(ctx context.Context, t bson.Timestamp) []replicas.State {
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

// helloTimeout is how long a secondary may take to say how far it is.
const helloTimeout = time.Second

// ListReplicas implements sources.ReplicaLister. It asks each secondary itself, which takes no right.
func (s *secondaries) ListReplicas(ctx context.Context) (all []sources.Replica, _ error) {
	if s.opts.WaitsForSecondaries {
		return nil, nil
	}
	primary, err := helloWithin(ctx, s.client(), callTimeout)
	if err != nil {
		return nil, err
	}
	hosts := slices.DeleteFunc(primary.readable(), func(host string) bool { return host == primary.Host })
	for host, direct := range s.clients.ofMembers(hosts) {
		m, err := helloWithin(ctx, direct.Client, helloTimeout)
		if err != nil || m.LastWrite.OpTime.Time.IsZero() {
			continue
		}
		all = append(all, sources.Replica{Name: host, Has: func(p sources.Position) bool {
			at, err := decodePosition(p)
			return err != nil || !m.LastWrite.OpTime.Time.Before(at.time())
		}})
	}
	return all, nil
}
