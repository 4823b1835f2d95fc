package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
)

// admit keeps a worker with wrong settings from replacing good ones. It returns once the worker has reached every node of the cache. Until then:
//   - The worker is not ready, unless it looks like an outage: these settings have worked before, and no other worker reaches the cache either.
//   - It takes no share of the work from another worker, unless it is ready.
func (a *Applier) admit(ctx context.Context) error {
	for {
		unreached := a.unreached(ctx)
		stored, err := a.Checkpoints.Load(ctx)
		if err != nil { // the worker reports outages
			stored = nil
		}
		if unreached == nil {
			a.setAdmission(nil, true)
			if err == nil && state.SaveReached(ctx, a.Checkpoints, stored, a.Name, a.AccessDigest()) == nil {
				return nil
			}
		} else {
			others := a.otherWorkers(stored)
			hasWorked := slices.Contains(state.Snapshot(stored).Reached(a.Name), a.AccessDigest())
			if hasWorked && !slices.ContainsFunc(others, status.Cache.IsReached) && !errors.Is(unreached, errUnprobed) {
				unreached = nil
			}
			a.setAdmission(unreached, unreached == nil || len(others) == 0)
		}
		if err := a.probed.Wait(ctx, time.Now().Add(time.Second)); err != nil {
			return err
		}
	}
}

var errUnprobed = errors.New("it has not answered yet")

// unreached says why some node cannot be reached now.
func (a *Applier) unreached(ctx context.Context) error {
	if dialer, ok := sinks.As[sinks.Dialer](a.Sink); ok {
		return dialer.Dial(ctx)
	}
	nodes := a.nodes.Load()
	if nodes == nil {
		return errUnprobed
	}
	for _, node := range *nodes {
		if node.Err != nil {
			return fmt.Errorf("%s: %w", node.Name, node.Err)
		}
	}
	return nil
}

// otherWorkers returns what those that have a share of the cache's work say of it.
func (a *Applier) otherWorkers(stored state.Snapshot) (all []status.Cache) {
	if a.Config.Kafka == nil {
		return nil
	}
	for _, r := range status.Running(status.Reports(stored), time.Now()) {
		i := slices.IndexFunc(r.Caches, func(c status.Cache) bool { return c.Name == a.Name && c.Consuming })
		if i >= 0 && !r.Stopping && r.ID != a.Board.WorkerID() {
			all = append(all, r.Caches[i])
		}
	}
	return all
}

// setAdmission never takes back that the worker is ready, or that it may take a share.
func (a *Applier) setAdmission(unreached error, mayConsume bool) {
	a.accepted = a.accepted || unreached == nil
	undecided := !a.accepted && errors.Is(unreached, errUnprobed)
	why := ""
	if !a.accepted && !undecided {
		why = a.Config.Redact(unreached.Error())
	}
	a.Board.Cache(a.Name, func(c *status.Cache) {
		c.Undecided = undecided
		c.Unreached = why
	})
	if mayConsume {
		a.letIn()
	}
}

// AwaitAdmission returns once the worker may take a share of the cache's work.
func (a *Applier) AwaitAdmission(ctx context.Context) error { return wait.Closed(ctx, a.admitted) }
