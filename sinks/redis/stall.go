package redis

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	goredis "github.com/redis/go-redis/v9"
)

// A stallGuard watches the deletes that go to one node of a cluster. The library tries
// a node that has timed out three more times, while the rest of the batch waits.
type stallGuard struct {
	passThrough
	stalls *stalls
	node   string
}

func isDelete(cmd goredis.Cmder) bool { return cmd.Name() == "unlink" || cmd.Name() == "hdel" }

func (g stallGuard) ProcessPipelineHook(next goredis.ProcessPipelineHook) goredis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []goredis.Cmder) error {
		first := slices.IndexFunc(cmds, isDelete)
		if first < 0 {
			return next(ctx, cmds)
		}
		if stall := g.stalls.of(g.node); stall.err != nil {
			for _, cmd := range cmds {
				cmd.SetErr(stall.err)
			}
			return stall.err
		}
		err := next(ctx, cmds)
		if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() && ctx.Err() == nil {
			g.stalls.set(g.node, stall{command: cmds[first].Args(), err: err})
		}
		return err
	}
}

// A stall is a delete that a node did not answer.
type stall struct {
	command []any
	err     error
}

// stalls holds the open stall of each node, by its name.
type stalls struct{ byNode sync.Map }

// of returns the zero stall if a node has none.
func (s *stalls) of(node string) stall {
	found, _ := s.byNode.Load(node)
	last, _ := found.(stall)
	return last
}

func (s *stalls) set(node string, to stall) { s.byNode.Store(node, to) }

// retry repeats the delete that a node did not answer, if there is one. A node whose writes are paused still answers INFO.
func (s *stalls) retry(ctx context.Context, n node) error {
	last := s.of(n.name)
	if last.err == nil {
		return nil
	}
	if err := n.client.Do(ctx, last.command...).Err(); err != nil && !answered(err) {
		return fmt.Errorf("it answers, but takes no deletes: %w", err)
	}
	s.set(n.name, stall{})
	return nil
}
