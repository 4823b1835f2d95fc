package redis

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	goredis "github.com/redis/go-redis/v9"
)

// A stallGuard watches the deletes that go to one node of a cluster. The library tries
// a node that has timed out three more times, while the rest of the batch waits.
type stallGuard struct {
	passThrough
	sink *Sink
	node string
}

func isDelete(cmd goredis.Cmder) bool { return cmd.Name() == "unlink" || cmd.Name() == "hdel" }

func (g stallGuard) ProcessPipelineHook(next goredis.ProcessPipelineHook) goredis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []goredis.Cmder) error {
		first := slices.IndexFunc(cmds, isDelete)
		if first < 0 {
			return next(ctx, cmds)
		}
		if stall := g.sink.stallOf(g.node); stall.err != nil {
			for _, cmd := range cmds {
				cmd.SetErr(stall.err)
			}
			return stall.err
		}
		err := next(ctx, cmds)
		if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() && ctx.Err() == nil {
			g.sink.setStall(g.node, stall{command: cmds[first].Args(), err: err})
		}
		return err
	}
}

// A stall is a delete that a node did not answer.
type stall struct {
	command []any
	err     error
}

func (s *Sink) stallOf(node string) stall {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stalls[node]
}

func (s *Sink) setStall(node string, to stall) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stalls[node] = to
}

// retryStall repeats that delete: a node whose writes are paused still answers INFO.
func (s *Sink) retryStall(ctx context.Context, n node) error {
	last := s.stallOf(n.name)
	if last.err == nil {
		return nil
	}
	if err := n.client.Do(ctx, last.command...).Err(); err != nil && !answered(err) {
		return fmt.Errorf("it answers, but takes no deletes: %w", err)
	}
	s.setStall(n.name, stall{})
	return nil
}
