package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/wait"
)

// An election is a queue.Election with a consumer group for each job.
type election struct{ *Backend }

// Lead implements queue.Election. The leader is the member of a group that is given
// partition 0 of the checkpoints. It goes on through rebalances and outages, until
// a generation gives that to another: an overlap only repeats deletes.
func (e election) Lead(ctx context.Context, job string, lead func(context.Context) error, standby func()) error {
	terms, ctx := errgroup.WithContext(ctx)
	var office incumbency
	var resign func()
	stepDown := func() {
		if resign != nil {
			office.since.Store(0)
			resign()
			resign = nil
		}
	}
	config := kafkago.ConsumerGroupConfig{
		ID: e.opts.Name + "." + job, Topics: []string{e.checkpoints.topic},
		GroupBalancers: []kafkago.GroupBalancer{&office}, HeartbeatInterval: 500 * time.Millisecond,
	}
	err := e.eachGeneration(ctx, config, func(generation *kafkago.Generation) {
		switch chosen := len(generation.Assignments[e.checkpoints.topic]) > 0; {
		case !chosen:
			stepDown()
			standby()
		case resign == nil:
			office.since.Store(time.Now().UnixNano())
			term, cancel := context.WithCancel(ctx)
			ended := make(chan struct{})
			resign = func() { cancel(); <-ended }
			terms.Go(func() error {
				defer close(ended)
				if err := lead(term); term.Err() == nil {
					return err
				}
				return nil
			})
		}
	}, stepDown)
	return cmp.Or(terms.Wait(), err)
}

// An incumbency is a balancer that leaves the lead where it is. Of two that claim
// it, as when a frozen leader wakes, the later keeps it.
type incumbency struct{ since atomic.Int64 }

func (*incumbency) ProtocolName() string { return "incumbent" }

func (i *incumbency) UserData() ([]byte, error) {
	return fmt.Appendf(nil, "%020d", i.since.Load()), nil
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
		reply, err := e.client.DescribeGroups(ctx, &kafkago.DescribeGroupsRequest{GroupIDs: []string{group}})
		if err == nil && len(reply.Groups) == 1 {
			err = reply.Groups[0].Error
			if err == nil && len(reply.Groups[0].Members) == 0 {
				return true, nil
			}
		}
		if err == nil && time.Since(started) > sessionTimeout+2*time.Second {
			return false, fmt.Errorf("a worker is running in group %s; stop every replica that captures first", group)
		}
		return false, e.named(err)
	})
}
