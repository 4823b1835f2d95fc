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
		s := NewScanner(cache, keysPerPage, 0, slog.Default())
		var all sync.WaitGroup
		for _, key := range []string{"k9", "k0", "k1", "k2"} {
			all.Go(func() {
				removed, err := s.Remove(t.Context(), []Target{{Rule: key, Shape: keymap.Shape{Prefix: key, Fits: func(k string) bool { return strings.HasPrefix(k, key) }}}})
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

func TestAPurgeDeletesAtItsRateAndAPatternDoesNot(t *testing.T) {
	for purge, want := range map[bool]float64{true: 4.5, false: 0} {
		synctest.Test(t, func(t *testing.T) {
			started := time.Now()
			all := Target{Shape: keymap.Shape{Fits: func(string) bool { return true }}, Purge: purge}
			_, err := NewScanner(&pages{}, 1e9, 2, slog.Default()).Remove(t.Context(), []Target{all})
			require.NoError(t, err)
			require.InDelta(t, want, time.Since(started).Seconds(), 0.01)
		})
	}
}
