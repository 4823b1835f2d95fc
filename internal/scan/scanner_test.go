package scan

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
)

// pages is a cache of ten pages, with one key on each.
type pages struct {
	sinks.Sink
	scans   int
	deleted []string
}

func (p *pages) Scan(_ context.Context, _ string, _ bool, page func([]sinks.Entry) error) (err error) {
	p.scans++
	for i := 0; i < 10 && err == nil; i++ {
		err = page([]sinks.Entry{{Key: fmt.Sprint("k", i)}})
	}
	return err
}

func (p *pages) Delete(_ context.Context, batch []sinks.Delete) (sinks.Result, error) {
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
				removed, err := s.Remove(t.Context(), []Target{{key, keymap.Shape{Prefix: key, Fits: func(k string) bool { return strings.HasPrefix(k, key) }}}})
				assert.NoError(t, err)
				assert.Equal(t, map[string]int{key: 1}, removed)
			})
			time.Sleep(time.Second)
		}
		all.Wait()
		require.Equal(t, 2, cache.scans)
		require.Equal(t, []string{"k9", "k0", "k1", "k2"}, cache.deleted)
		require.Equal(t, 19*time.Second, time.Since(started))
	})
}
