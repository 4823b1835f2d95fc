// Package scan walks a cache at a limited rate, for keys that are known only by
// their shape: those of patterns, and those that a purge removes.
package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
)

// keysPerPage is about how many keys a sink passes for each page.
const keysPerPage = 1000

// failoverTime is how long after a change of nodes their failures are put down to it.
const failoverTime = time.Minute

// ErrAway marks a scan that no node answered.
var ErrAway = errors.New("no node answers")

// A Target is keys to remove, and the rule that describes them.
type Target struct {
	Rule string
	keymap.Shape
	// Pattern, if set, is a glob that takes the place of Fits.
	Pattern string
}

// Delete returns what is done with a key that fits.
func (t Target) Delete(e sinks.Entry) (d sinks.Delete) {
	if t.Follow != nil {
		d = *t.Follow
	}
	d.Key, d.Node, d.Rule = e.Key, e.Node, t.Rule
	return d
}

// A Scanner runs one scan of its cache at a time for all the patterns that wait. A purge scans beside that.
type Scanner struct {
	sink   sinks.Sink
	logger *slog.Logger
	pace   rate.Limit
	purges *rate.Limiter
	turn   *semaphore.Weighted

	// tracking is nil while patterns need scans.
	tracking atomic.Pointer[tracking]

	mu   sync.Mutex
	next *scan
}

// A scan is the requests that share one pass over the cache, and its result.
type scan struct {
	targets []Target
	done    bool
	// removed counts keys for each target.
	removed []int
	err     error
}

// NewScanner returns a Scanner that passes at most so many keys a second, and deletes
// so many for purges; 0 is no limit for those.
func NewScanner(sink sinks.Sink, keysPerSecond, purgesPerSecond int, logger *slog.Logger) *Scanner {
	purges := rate.NewLimiter(rate.Inf, math.MaxInt)
	if purgesPerSecond > 0 {
		purges = rate.NewLimiter(rate.Limit(purgesPerSecond), purgesPerSecond/10+1)
	}
	return &Scanner{sink: sink, logger: logger, purges: purges, pace: rate.Limit(keysPerSecond) / keysPerPage, turn: semaphore.NewWeighted(1)}
}

// Walk is a paced sinks.Sink.Scan.
func (s *Scanner) Walk(ctx context.Context, prefix string, details bool, page func([]sinks.Entry) error) error {
	answered, pace := false, rate.NewLimiter(s.pace, 1)
	pace.Allow() // so that a scan of one page takes its time too
	err := s.sink.Scan(ctx, prefix, details, func(entries []sinks.Entry) error {
		answered = true
		if err := page(entries); err != nil {
			return err
		}
		return cmp.Or(wait.For(ctx, pace.Reserve().Delay()), wait.Turn(ctx))
	})
	// A server that takes the link but refuses to list keys is not away.
	if _, broken := errors.AsType[net.Error](err); broken && !answered {
		return fmt.Errorf("%w: %w", ErrAway, err)
	}
	return err
}

// untilWhole scans again while the cache's nodes change, and bears with their failures for a while.
func (s *Scanner) untilWhole(ctx context.Context, scan func() error) error {
	var changed time.Time
	for {
		err := scan()
		if errors.Is(err, sinks.ErrChanged) {
			changed = time.Now()
		}
		if err == nil || time.Since(changed) > failoverTime {
			return err
		}
		s.logger.Warn("scanning again", "error", err)
		if err := wait.For(ctx, 500*time.Millisecond); err != nil {
			return err
		}
	}
}

// Announce tells the caches inside processes of the globs of some targets, if the cache has a channel for that.
func (s *Scanner) Announce(ctx context.Context, targets []Target) error {
	announcer, ok := s.sink.(sinks.Announcer)
	if !ok {
		return nil
	}
	globs := make([]string, len(targets))
	for i, t := range targets {
		globs[i] = cmp.Or(t.Pattern, t.Glob)
		if t.Follow != nil { // which may name any key
			globs[i] = glob.Escape(t.Follow.Field) + "*"
		}
	}
	slices.Sort(globs)
	return announcer.Announce(ctx, slices.Compact(globs))
}

// share takes part in the next scan, and adds what that removed.
func (s *Scanner) share(ctx context.Context, targets []Target, removed map[string]int) error {
	s.mu.Lock()
	if s.next == nil {
		s.next = &scan{}
	}
	shared := s.next
	offset := len(s.next.targets)
	shared.targets = append(shared.targets, targets...)
	s.mu.Unlock()

	if err := wait.Acquire(ctx, s.turn, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	if !shared.done {
		s.mu.Lock()
		s.next = nil
		s.mu.Unlock()
		shared.err = s.run(ctx, shared)
		shared.done = true
	}
	for i, t := range targets {
		removed[t.Rule] += shared.removed[offset+i]
	}
	return shared.err
}

func (s *Scanner) run(ctx context.Context, shared *scan) error {
	shared.removed = make([]int, len(shared.targets))
	var failure error
	err := s.Find(ctx, shared.targets, func(entries []sinks.Entry, fitted []int) error {
		batch := make([]sinks.Delete, len(entries))
		for i, e := range entries {
			shared.removed[fitted[i]]++
			batch[i] = shared.targets[fitted[i]].Delete(e)
		}
		result, err := s.sink.Delete(ctx, batch)
		failure = cmp.Or(failure, undeleted(result))
		return err
	})
	return errors.Join(err, failure)
}

func undeleted(result sinks.Result) error {
	if len(result.Failures) == 0 {
		return nil
	}
	return fmt.Errorf("a key that the scan found was not deleted: %w", result.Failures[0].Err)
}

// Find calls found with the keys that fit a target, and the index of each one's. None may be Loose.
func (s *Scanner) Find(ctx context.Context, targets []Target, found func(entries []sinks.Entry, fitted []int) error) error {
	if len(targets) == 0 {
		return nil
	}
	targets, err := s.bind(ctx, targets)
	if err != nil {
		return err
	}
	index := newIndex(targets)
	return s.Walk(ctx, index.common, false, func(page []sinks.Entry) error {
		var entries []sinks.Entry
		var fitted []int
		for _, e := range page {
			if i := index.find(e.Key); i >= 0 {
				entries = append(entries, e)
				fitted = append(fitted, i)
			}
		}
		if len(entries) == 0 {
			return nil
		}
		return found(entries, fitted)
	})
}
