package scan

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sinks"
)

// pages is a cache of ten pages, with one key on each.
type pages struct {
	sinks.Sink
	mu      sync.Mutex
	scans   int
	deleted []string
}

func (p *pages) Scan(_ context.Context, _ sinks.Listing, page func([]sinks.Entry) error) (err error) {
	p.mu.Lock()
	p.scans++
	p.mu.Unlock()
	for i := 0; i < 10 && err == nil; i++ {
		err = page([]sinks.Entry{{Key: fmt.Sprint("k", i)}})
	}
	return err
}

func (p *pages) Delete(_ context.Context, batch []sinks.Delete) (sinks.Result, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.deleted = append(p.deleted, batch[0].Key)
	return sinks.Result{}, nil
}

func TestAllThatWaitShareOnePacedScanThatStartsAfterThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, started := &pages{}, time.Now()
		s := NewScanner(cache, keysPerPage, slog.Default())
		var all sync.WaitGroup
		for _, key := range []string{"k9", "k0", "k1", "k2"} {
			all.Go(func() {
				result, err := s.Delete(t.Context(), []sinks.Delete{{Rule: key, Op: sinks.OpPattern, Key: key + "*"}})
				assert.NoError(t, err)
				assert.Equal(t, map[string]int{key: 1}, result.Hits)
			})
			time.Sleep(time.Second)
		}
		all.Wait()
		require.Equal(t, 2, cache.scans)
		require.Equal(t, []string{"k9", "k0", "k1", "k2"}, cache.deleted)
		require.Equal(t, 20*time.Second, time.Since(started))
	})
}
