// Package scan walks a cache at a limited rate, for keys that are known only by
// their shape: those of patterns, and those that a purge lists.
package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
)

// keysPerPage is about how many keys a sink passes for each page.
const keysPerPage = 1000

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
	d.Key = e.Key
	d.Node = e.Node
	d.Rule = t.Rule
	return d
}

// A Scanner runs one scan of its cache at a time for all the patterns that wait. A purge scans beside that.
type Scanner struct {
	sink   sinks.Sink
	logger *slog.Logger
	pace   rate.Limit
	turn   *semaphore.Weighted

	// tracking is nil while patterns need scans.
	tracking atomic.Pointer[tracking]

	mu sync.Mutex
	// next holds the scans that have not begun, by the nodes that they are for.
	next map[string]*scan
}

// A scan is the requests that share one pass over the cache, and its result.
type scan struct {
	nodes   []string
	targets []Target
	done    bool
	// removed counts keys for each target.
	removed []int
	err     error
}

// NewScanner returns a Scanner that passes at most so many keys a second.
func NewScanner(sink sinks.Sink, keysPerSecond int, logger *slog.Logger) *Scanner {
	return &Scanner{
		sink:   sink,
		logger: logger,
		pace:   rate.Limit(keysPerSecond) / keysPerPage,
		turn:   semaphore.NewWeighted(1),
		next:   map[string]*scan{},
	}
}

// Walk is a paced sinks.Sink.Scan.
func (s *Scanner) Walk(ctx context.Context, of sinks.Listing, page func([]sinks.Entry) error) error {
	answered := false
	pace := rate.NewLimiter(s.pace, 1)
	pace.Allow() // so that a scan of one page takes its time too
	err := s.sink.Scan(ctx, of, func(entries []sinks.Entry) error {
		answered = true
		if err := page(entries); err != nil {
			return err
		}
		if err := wait.For(ctx, pace.Reserve().Delay()); err != nil {
			return err
		}
		return wait.Turn(ctx)
	})
	// A server that takes the link but refuses to list keys is not away.
	if _, broken := errors.AsType[net.Error](err); broken && !answered && of.Nodes == nil {
		return fmt.Errorf("%w: %w", ErrAway, err)
	}
	return err
}

// Announce tells the caches inside processes of the globs of some targets, if the cache has a channel for that.
func (s *Scanner) Announce(ctx context.Context, targets []Target) error {
	announcer, ok := sinks.As[sinks.Announcer](s.sink)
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

// share takes part in the next scan of some nodes, or with nil of all, and adds what that removed.
func (s *Scanner) share(ctx context.Context, nodes []string, targets []Target, removed map[string]int) error {
	name := strings.Join(nodes, " ")
	s.mu.Lock()
	if s.next[name] == nil {
		s.next[name] = &scan{nodes: nodes}
	}
	shared := s.next[name]
	offset := len(shared.targets)
	shared.targets = append(shared.targets, targets...)
	s.mu.Unlock()

	if err := wait.Acquire(ctx, s.turn, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	if !shared.done {
		s.mu.Lock()
		delete(s.next, name)
		s.mu.Unlock()
		shared.err = s.run(ctx, shared)
		shared.done = true
	}
	for i, t := range targets {
		removed[t.Rule] += shared.removed[offset+i]
	}
	return shared.err
}

// run returns sinks.NodeErrors if only some nodes have failed.
func (s *Scanner) run(ctx context.Context, shared *scan) error {
	shared.removed = make([]int, len(shared.targets))
	failed := sinks.NodeErrors{}
	err := s.Find(ctx, shared.nodes, shared.targets, func(entries []sinks.Entry, fitted []int) error {
		batch := make([]sinks.Delete, len(entries))
		for i, e := range entries {
			shared.removed[fitted[i]]++
			batch[i] = shared.targets[fitted[i]].Delete(e)
		}
		result, err := s.sink.Delete(ctx, batch)
		for _, f := range result.Failures {
			failed[entries[f.Index].Node] = fmt.Errorf("a key that the scan found was not deleted: %w", f.Err)
		}
		return err
	})
	unscanned, byNode := errors.AsType[sinks.NodeErrors](err)
	if err != nil && (!byNode || errors.Is(err, ErrAway)) {
		return err
	}
	maps.Copy(failed, unscanned)
	return failed.Err()
}

// Find calls found with the keys on some nodes, or with nil on all, that fit a target, and the index of each one's. None may be Loose.
func (s *Scanner) Find(ctx context.Context, nodes []string, targets []Target, found func(entries []sinks.Entry, fitted []int) error) error {
	if len(targets) == 0 {
		return nil
	}
	targets, err := s.Bind(ctx, targets)
	if err != nil {
		return err
	}
	index := NewIndex(targets)
	return s.Walk(ctx, sinks.Listing{Prefix: index.Prefix, Nodes: nodes}, func(page []sinks.Entry) error {
		var entries []sinks.Entry
		var fitted []int
		for _, e := range page {
			if i := index.Find(e.Key); i >= 0 {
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
