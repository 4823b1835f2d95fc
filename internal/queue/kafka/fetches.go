package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/invalidator/invalidator/internal/broker"
)

// maxBacklogFetches may run at once, since each holds a page of records in memory.
const maxBacklogFetches = 8

// fetches are the reads of the topic of deletes. Every cache reads all of that, so those that are at the same place share one.
type fetches struct {
	shared  singleflight.Group
	backlog *semaphore.Weighted
	// ends holds, for each partition, where it was last seen to end.
	ends sync.Map
}

func newFetches() *fetches { return &fetches{backlog: semaphore.NewWeighted(maxBacklogFetches)} }

// fetchDeletes returns the records from an offset on, which must not be changed. It may wait for some, and may return none.
func (b *Backend) fetchDeletes(ctx context.Context, partition int, from int64) (broker.Page, error) {
	for {
		done := b.fetches.shared.DoChan(fmt.Sprint(partition, from), func() (any, error) { return b.fetchInTurn(ctx, partition, from) })
		select {
		case <-ctx.Done():
			return broker.Page{}, ctx.Err()
		case result := <-done:
			if !errors.Is(result.Err, context.Canceled) || ctx.Err() != nil { // else the cache that began it has stopped
				return result.Val.(broker.Page), result.Err
			}
		}
	}
}

// fetchInTurn waits for new records only at the end of a partition, where it needs no turn.
func (b *Backend) fetchInTurn(ctx context.Context, partition int, from int64) (broker.Page, error) {
	patience := broker.CallTimeout / 2
	if end, known := b.fetches.ends.Load(partition); !known || from < end.(int64) {
		if err := b.fetches.backlog.Acquire(ctx, 1); err != nil {
			return broker.Page{}, err
		}
		defer b.fetches.backlog.Release(1)
		patience = 0
	}
	page, err := b.fetch(ctx, b.invalidations, partition, from, patience)
	if err == nil {
		b.fetches.ends.Store(partition, page.End)
	}
	return page, err
}
