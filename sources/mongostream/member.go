package mongostream

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// A member is what one says of itself, in hello or under repl in serverStatus.
type member struct {
	Host      string   `bson:"me"`
	Hosts     []string `bson:"hosts"`
	Passives  []string `bson:"passives"`
	Rollbacks int      `bson:"rbid"`
	Topology  struct {
		Process bson.ObjectID `bson:"processId"`
	} `bson:"topologyVersion"`
	LastWrite struct {
		OpTime struct {
			Time bson.Timestamp `bson:"ts"`
			Term int64          `bson:"t"`
		} `bson:"opTime"`
	} `bson:"lastWrite"`
}

// readable returns the members from which a driver may read. Those that are hidden or delayed are not among them.
func (m member) readable() []string { return slices.Concat(m.Hosts, m.Passives) }

func (m member) reign() reign {
	return reign{m.Host, m.Topology.Process.Hex(), m.LastWrite.OpTime.Term, m.Rollbacks}
}

// hello has no Host from a router.
func hello(ctx context.Context, c *mongo.Client) (m member, err error) {
	return m, c.Database("admin").RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Decode(&m)
}

func helloWithin(ctx context.Context, c *mongo.Client, timeout time.Duration) (member, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return hello(ctx, c)
}

// status is hello with Rollbacks, for which it needs the right to serverStatus.
func status(ctx context.Context, c *mongo.Client) (member, error) {
	var reply struct {
		Member member `bson:"repl"`
	}
	err := c.Database("admin").RunCommand(ctx, bson.D{{Key: "serverStatus", Value: 1}}).Decode(&reply)
	return reply.Member, err
}

// isRefused reports whether the server will not run a command. Services have codes of their own for that, as Atlas has 8000.
func isRefused(err error) bool {
	e, ok := errors.AsType[mongo.CommandError](err)
	return ok && e.Code != 0 && !mongo.IsNetworkError(err) && !slices.ContainsFunc(transientCodes, e.HasErrorCode)
}

// wasHandedOver reports whether the primary of a term was asked to stand by the one before it. That does so when
// it steps down or stops cleanly, and only once its successor has all its writes.
func wasHandedOver(ctx context.Context, c *mongo.Client, term int64) (bool, error) {
	var reply struct {
		Election struct {
			Reason string `bson:"lastElectionReason"`
			Term   int64  `bson:"electionTerm"`
		} `bson:"electionCandidateMetrics"`
	}
	err := c.Database("admin").RunCommand(ctx, bson.D{{Key: "replSetGetStatus", Value: 1}}).Decode(&reply)
	return reply.Election.Reason == "stepUpRequestSkipDryRun" && reply.Election.Term == term, err
}
