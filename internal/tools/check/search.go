package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/keymap/nearest"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

const (
	listedKeys = 20_000
	// patternTime bounds the scan for the patterns of one template.
	patternTime = 10 * time.Second
)

var errEnough = errors.New("enough keys")

// search counts the deletes that would find something, and judges by that.
func (c *checker) search(ctx context.Context, s *Sample, deletes []sinks.Delete) (err error) {
	if len(deletes) == 0 {
		return nil
	}
	c.checkExcluded(s, deletes)
	example := deletes[0]
	if example.Op == sinks.OpMembers {
		c.checkSets(ctx, s, deletes)
	}
	if example.Op > sinks.OpPattern {
		deletes, err = c.follow(ctx, s, deletes)
		if err != nil {
			return err
		}
		if len(deletes) > 0 {
			example = deletes[0]
			s.Keys = len(deletes)
		}
	}
	var fields []string
	if len(deletes) > 0 && deletes[0].Op == sinks.OpPattern {
		c.checkBreadth(ctx, s, deletes[0].Key)
		c.checkStrangers(ctx, s, deletes)
		s.Cached, err = c.findPatterns(ctx, s.Cache, deletes)
	} else {
		s.Cached, fields, err = c.findKeys(ctx, s, deletes)
	}
	if err == nil && example.Op == sinks.OpBump && example.Creates() == 0 && s.Cached < len(deletes) {
		c.add("rule "+s.Rule, sources.Problem{
			Warning: true,
			Note:    true,
			What:    fmt.Sprintf("%d of %d counters %q do not exist, and a bump leaves them so", len(deletes)-s.Cached, len(deletes), s.Template),
			Remedy:  "if the application reads a missing counter as 0 and does not store it, give the key `create` with a TTL longer than that of the values, such as `create: 24h`",
		})
	}
	switch {
	case s.Cached > 0:
		s.Outcome = Confirmed
		return nil
	case err != nil:
		return err
	case example.Creates() > 0: // no counter need exist before its first change
	case len(fields) > 0:
		s.Outcome = Refuted
		s.Example = example.Field
		s.Nearest = nearest.Rank(s.Example, fields, 3)
	default:
		others := c.someKeys(ctx, s.Cache)
		s.Example = example.Key
		s.Nearest = nearest.Rank(s.Example, others, 3)
		if len(others) > 0 {
			s.Outcome = Refuted
		}
	}
	return nil
}

// follow returns some of the deletes that the cache itself names, and makes none.
func (c *checker) follow(ctx context.Context, s *Sample, deletes []sinks.Delete) (named []sinks.Delete, err error) {
	note := scan.DeleterFunc(func(_ context.Context, batch []sinks.Delete) (sinks.Result, error) {
		named = append(named, batch[:min(len(batch), sampleKeys-len(named))]...)
		return sinks.Result{}, nil
	})
	result, err := scan.Follower{Sink: c.Cache(s.Cache).Sink, To: note, Steps: 2}.Delete(ctx, deletes)
	for _, f := range result.Failures {
		if !errors.Is(f.Err, scan.ErrLarge) {
			c.add("rule "+s.Rule, sources.Problem{
				What:   fmt.Sprintf("%q cannot be followed: %v", s.Template, f.Err),
				Remedy: "mend the template, or the cache's ACL",
			})
		}
	}
	return named, err
}

func (c *checker) findPatterns(ctx context.Context, cache string, deletes []sinks.Delete) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, patternTime)
	defer cancel()
	found := map[int]bool{}
	err := c.Cache(cache).Scanner.Find(ctx, nil, scan.Patterns(deletes), func(_ []sinks.Entry, fitted []int) error {
		for _, i := range fitted {
			found[i] = true
		}
		return nil
	})
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("no key fitted a pattern in the first %v of a scan", patternTime)
	}
	return len(found), err
}

// findKeys also returns some fields of the hashes that it found, and reports the copies that a delete would miss.
func (c *checker) findKeys(ctx context.Context, s *Sample, deletes []sinks.Delete) (cached int, fields []string, err error) {
	keys := map[string][]sinks.Item{}
	for _, d := range deletes {
		keys[d.Key] = nil
	}
	items, err := c.Cache(s.Cache).Sink.Read(ctx, slices.Collect(maps.Keys(keys)))
	misplaced := 0
	for _, item := range items {
		keys[item.Key] = append(keys[item.Key], item)
		if len(fields) < listedKeys && s.Field != "" {
			fields = slices.AppendSeq(fields, maps.Keys(item.Fields))
		}
		if item.Misplaced {
			misplaced++
		}
	}
	for _, d := range deletes {
		if slices.ContainsFunc(keys[d.Key], func(item sinks.Item) bool { return wouldHit(d, item) }) {
			cached++
		}
	}
	if misplaced > 0 {
		c.add("cache "+s.Cache, sources.Problem{
			What:   fmt.Sprintf("%d of %d copies of %q lie on another node than placement %s predicts", misplaced, len(items), s.Template, c.Cache(s.Cache).Placement),
			Remedy: "write the addresses exactly as the application does, in its order, or set placement: all",
		})
	}
	slices.Sort(fields)
	return cached, slices.Compact(fields), err
}

// wouldHit reports whether a delete would find what it is for in a copy of its key.
func wouldHit(d sinks.Delete, item sinks.Item) bool {
	switch d.Op {
	case sinks.OpField:
		_, has := item.Fields[d.Field]
		return has
	case sinks.OpBump:
		_, err := strconv.ParseInt(strings.TrimSpace(string(item.Value)), 10, 64)
		return err == nil
	default:
		return d.Op == sinks.OpKey
	}
}

// someKeys returns the first keys that a scan of a cache gives. It scans each cache only once.
func (c *checker) someKeys(ctx context.Context, cache string) []string {
	if keys, ok := c.listed[cache]; ok {
		return keys
	}
	var keys []string
	// They are only a hint, and a proxy cannot list any.
	_ = c.Cache(cache).Scanner.Walk(ctx, sinks.Listing{}, func(entries []sinks.Entry) error {
		for _, e := range entries {
			keys = append(keys, e.Key[:min(len(e.Key), 300)])
		}
		if len(keys) >= listedKeys {
			return errEnough
		}
		return nil
	})
	c.listed[cache] = keys
	return keys
}
