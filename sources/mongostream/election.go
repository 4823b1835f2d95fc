package mongostream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/invalidator/invalidator/sources"
)

// A change stream shows only what a majority holds, but readers see a write as soon as the primary has it. One
// that is then rolled back, or lost with the server's files, is in no event. So a new primary is a gap, unless the
// old one has handed over to it, or shows that it has lost nothing.

// rejoinTime is how long an old primary may take to follow the new one.
const rejoinTime = 10 * time.Second

var errRestored = errors.New("the replica set has gone back to an earlier term, as when its files are restored")

// A reign is one process's time as the primary. The zero reign is not known.
type reign struct {
	Host    string `json:"host"`
	Process string `json:"process"`
	Term    int64  `json:"term"`
	// Rollbacks grows with each rollback and each crash. It is 0 if the user may not ask.
	Rollbacks int `json:"rollbacks,omitempty"`
}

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

// followPrimary notes who the primary is, at most once a second.
func (s *session) followPrimary(ctx context.Context) error {
	if !s.until.isZero() || time.Since(s.greeted) < time.Second {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	primary, err := hello(ctx, s.client())
	s.greeted = time.Now()
	old, now := s.at.Primary, primary.reign()
	if err != nil || now.Host == "" || now.Process == old.Process && now.Term == old.Term {
		return err
	}
	if detailed, err := status(ctx, s.client()); err == nil {
		now.Rollbacks = detailed.Rollbacks
	} else if !isRefused(err) {
		return err
	}
	if old != (reign{}) && now.Term <= old.Term {
		return errRestored
	}
	if old != (reign{}) {
		lost, settled := s.judge(ctx, old, now)
		s.elected = cmp.Or(s.elected, time.Now())
		if !settled && time.Since(s.elected) < rejoinTime {
			return nil
		}
		if lost != "" {
			s.gap(sources.GapHistory, sources.Table{}, "readers may have seen writes that are gone: "+lost)
		}
	}
	s.at.Primary, s.elected = now, time.Time{}
	return nil
}

// judge says why a reign may have lost writes, if it may. Settled is false if waiting could still clear it.
func (s *session) judge(ctx context.Context, old, now reign) (lost string, settled bool) {
	if now.Term > old.Term+1 {
		return "there were several elections, and not every primary is known", true
	}
	if handedOver, _ := wasHandedOver(ctx, s.client(), now.Term); handedOver { // if that cannot be told, the old primary may tell
		return "", true
	}
	if old.Rollbacks == 0 {
		return "there was an election, and the user may not run serverStatus, which would tell whether writes were rolled back", true
	}
	former := now
	if now.Host != old.Host {
		direct, err := s.clients.direct(old.Host)
		defer direct.close() //nolint:errcheck // it has answered, or cannot
		var m member
		if err == nil {
			m, err = status(ctx, direct.Client)
		}
		if err != nil {
			return "the old primary " + old.Host + " does not answer", true
		}
		former = m.reign()
	}
	switch {
	case former.Rollbacks != old.Rollbacks:
		return "the old primary " + old.Host + " has rolled writes back, or has crashed", true
	case former.Term < now.Term:
		return "the old primary " + old.Host + " does not follow the new one", false
	}
	return "", true
}

// Advise implements sources.Advisor.
func (s *Source) Advise(ctx context.Context) (found []sources.Problem, err error) {
	primary, err := hello(ctx, s.client())
	if err != nil || primary.Host == "" {
		return nil, s.named(err)
	}
	if _, err := status(ctx, s.client()); isRefused(err) {
		found = append(found, sources.Problem{
			Warning: true, What: "the user may not run serverStatus, so every election and every restart of the primary is a gap",
			Remedy: "grant the user the action serverStatus, or the role clusterMonitor",
		})
	}
	if _, err := wasHandedOver(ctx, s.client(), 0); isRefused(err) && len(primary.readable()) > 1 {
		found = append(found, sources.Problem{
			Warning: true, What: "the user may not run replSetGetStatus, so even a clean stop of the primary is a gap",
			Remedy: "grant the user the action replSetGetStatus, or the role clusterMonitor",
		})
	}
	return found, nil
}
