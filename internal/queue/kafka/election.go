package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/wait"
)

// An election is a queue.Election with a consumer group for each job.
type election struct{ *Backend }

// Stand implements queue.Election. The leader is the member of a group that is given
// partition 0 of the checkpoints. It goes on through rebalances and outages, until
// a generation gives that to another: an overlap only repeats deletes.
func (e election) Stand(ctx context.Context, job string, c queue.Candidate) error {
	terms, ctx := errgroup.WithContext(ctx)
	office := &incumbency{fit: c.Fit}
	if office.fit == nil {
		office.fit = func() bool { return true }
	}
	var current term
	config := kafkago.ConsumerGroupConfig{
		ID:                e.opts.Name + "." + job,
		Topics:            []string{e.checkpoints.topic},
		GroupBalancers:    []kafkago.GroupBalancer{office},
		HeartbeatInterval: 500 * time.Millisecond,
	}
	err := e.eachGeneration(ctx, config, func(generation *kafkago.Generation) {
		chosen := len(generation.Assignments[e.checkpoints.topic]) > 0
		switch {
		case current.end != nil && current.leading == chosen:
		case chosen:
			current.finish()
			office.since.Store(time.Now().UnixNano())
			current = term{leading: true, end: queue.StartTerm(ctx, terms, c.Lead)}
		default:
			office.since.Store(0)
			current.finish()
			current = term{leading: false, end: queue.StartTerm(ctx, terms, c.Standby)}
		}
		generation.Start(office.awaitChange)
	}, current.finish)
	if failure := terms.Wait(); failure != nil {
		return failure
	}
	return err
}

// A term is a stretch of time as the leader, or as a standby.
type term struct {
	leading bool
	end     func()
}

func (t *term) finish() {
	if t.end != nil {
		t.end()
	}
}

// An incumbency is a balancer that prefers a member who is fit, and else leaves
// the lead where it is. Of two that claim it, as when a frozen leader wakes, the
// later keeps it.
type incumbency struct {
	since atomic.Int64
	fit   func() bool
	// joinedFit is what the group was last told.
	joinedFit atomic.Bool
}

func (*incumbency) ProtocolName() string { return "incumbent" }

// UserData is compared as text, in which a minus comes before every digit.
func (i *incumbency) UserData() ([]byte, error) {
	fit := i.fit()
	i.joinedFit.Store(fit)
	if !fit {
		return fmt.Appendf(nil, "-%020d", i.since.Load()), nil
	}
	return fmt.Appendf(nil, "%020d", i.since.Load()), nil
}

// awaitChange returns, and so ends its generation, once the group must be told anew.
func (i *incumbency) awaitChange(generation context.Context) {
	_ = wait.Until(generation, 250*time.Millisecond, func() (bool, error) { return i.fit() != i.joinedFit.Load(), nil })
}

func (*incumbency) AssignGroups(members []kafkago.GroupMember, _ []kafkago.Partition) kafkago.GroupMemberAssignments {
	assignments := kafkago.GroupMemberAssignments{}
	for _, m := range members {
		assignments[m.ID] = map[string][]int{}
	}
	chosen := slices.MaxFunc(members, func(a, b kafkago.GroupMember) int { return slices.Compare(a.UserData, b.UserData) })
	assignments[chosen.ID][chosen.Topics[0]] = []int{0}
	return assignments
}

// Exclude implements queue.Election. It gives a killed worker's session time to end.
func (e election) Exclude(ctx context.Context, job string) error {
	group := e.opts.Name + "." + job
	started := time.Now()
	return wait.Until(ctx, 250*time.Millisecond, func() (bool, error) {
		members, err := e.members(ctx, group)
		if err == nil && members > 0 && time.Since(started) > sessionTimeout+2*time.Second {
			return false, fmt.Errorf("%w in group %s; stop every worker that captures first", queue.ErrRunning, group)
		}
		return err == nil && members == 0, e.client.Named(err)
	})
}
