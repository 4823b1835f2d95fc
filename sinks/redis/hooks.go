package redis

import (
	"context"
	"errors"

	goredis "github.com/redis/go-redis/v9"
)

// slotsOnly makes the library map a cluster by CLUSTER SLOTS, which still names a
// primary that has failed. By CLUSTER SHARDS, it sends that primary's keys to any
// node, or refuses each pipeline that holds one of them.
type slotsOnly struct{ passThrough }

func (slotsOnly) ProcessHook(next goredis.ProcessHook) goredis.ProcessHook {
	return func(ctx context.Context, cmd goredis.Cmder) error {
		if _, shards := cmd.(*goredis.ClusterShardsCmd); shards {
			return errors.ErrUnsupported
		}
		return next(ctx, cmd)
	}
}

// passThrough is the hook that changes nothing.
type passThrough struct{}

func (passThrough) DialHook(next goredis.DialHook) goredis.DialHook { return next }

func (passThrough) ProcessHook(next goredis.ProcessHook) goredis.ProcessHook { return next }

func (passThrough) ProcessPipelineHook(next goredis.ProcessPipelineHook) goredis.ProcessPipelineHook {
	return next
}
