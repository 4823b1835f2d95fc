package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/javatext"
	"github.com/invalidator/invalidator/sinks"
)

// Scan implements sinks.Sink. It calls page for every step of the cursor, with
// or without keys, so that the caller can pace it.
func (s *Sink) Scan(ctx context.Context, of sinks.Listing, page func([]sinks.Entry) error) error {
	nodes, err := s.nodes(ctx)
	if err != nil {
		return err
	}
	before := takeSurvey(ctx, s.servers, nodes)
	if before.outdated() {
		return s.named(errOutdated)
	}
	failed := sinks.NodeErrors{}
	var scanned []string
	for _, n := range nodes {
		if !of.Covers(n.name) {
			continue
		}
		var enough error
		failure := before[n.name].err
		if failure == nil {
			scanned = append(scanned, n.name)
			failure = s.scanWithStrays(ctx, n, before[n.name].strays, of, func(entries []sinks.Entry) error {
				enough = page(entries)
				return enough
			})
		}
		if err := cmp.Or(enough, ctx.Err()); err != nil {
			return err
		}
		if failure != nil {
			failed[n.name] = failure
		}
	}
	for _, name := range before.spoilt(ctx, s.servers, scanned) {
		failed[name] = errors.Join(sinks.ErrChanged, failed[name])
	}
	for name, failure := range failed {
		failed[name] = fmt.Errorf("scan redis at %s: %w", name, failure)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return failed.Err()
}

var errOutdated = fmt.Errorf("a new primary is not yet known to all the others: %w", sinks.ErrChanged)

// scanWithStrays counts as a node's own the keys that it has begun to move to servers which have no slot yet.
func (s *Sink) scanWithStrays(ctx context.Context, n node, strays []string, of sinks.Listing, page func([]sinks.Entry) error) error {
	err := s.scan(ctx, n, of, page)
	for _, address := range strays {
		if err != nil {
			return err
		}
		opts := oneConnection(n.client)
		opts.Addr = address
		client := goredis.NewClient(opts)
		err = s.scan(ctx, node{n.name, client}, of, page)
		_ = client.Close() // nothing is in flight
	}
	return err
}

// scan passes the keys of one node under a prefix, without the worker's own.
func (s *Sink) scan(ctx context.Context, n node, of sinks.Listing, page func([]sinks.Entry) error) error {
	match := glob.Escape(of.Prefix) + "*"
	if s.javaKeys {
		match = javatext.Header + "??" + glob.Escape(javatext.Bytes(of.Prefix)) + "*"
	}
	for cursor := uint64(0); ; {
		keys, next, err := n.client.Scan(ctx, cursor, match, 1000).Result()
		if err != nil {
			return err
		}
		var entries []sinks.Entry
		for _, stored := range keys {
			if key, ok := s.decode(stored); ok && !strings.HasPrefix(stored, sinks.OwnPrefix) {
				entries = append(entries, sinks.Entry{Key: key, Node: n.name})
			}
		}
		if of.Details {
			if err := s.describe(ctx, n, entries); err != nil {
				return err
			}
		}
		if err := page(entries); err != nil || next == 0 {
			return err
		}
		cursor = next
	}
}

// describe uses only commands that do not count as a use of the key.
func (s *Sink) describe(ctx context.Context, n node, entries []sinks.Entry) error {
	replies, err := n.client.Pipelined(ctx, func(pipe goredis.Pipeliner) error {
		for _, e := range entries {
			stored := s.encode(e.Key)
			pipe.MemoryUsage(ctx, stored)
			pipe.PTTL(ctx, stored)
			pipe.ObjectIdleTime(ctx, stored)
		}
		return nil
	})
	if err != nil && !answered(err) {
		return err
	}
	for i := range entries {
		e := &entries[i]
		e.Bytes = replies[3*i].(*goredis.IntCmd).Val()
		e.TTL = replies[3*i+1].(*goredis.DurationCmd).Val()
		e.Idle, err = replies[3*i+2].(*goredis.DurationCmd).Result()
		if err != nil {
			e.Idle = -1 // under an LFU policy
		}
	}
	return nil
}

// Read implements sinks.Sink.
func (s *Sink) Read(ctx context.Context, keys []string) ([]sinks.Item, error) {
	pipe := s.client().Pipeline()
	replies := make([]*goredis.StringCmd, len(keys))
	for i, key := range keys {
		replies[i] = pipe.Get(ctx, s.encode(key))
	}
	if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, goredis.Nil) && !refusesKey(err) {
		return nil, s.named(err)
	}
	var items []sinks.Item
	for i, key := range keys {
		item := sinks.Item{Key: key, Node: s.nodeOf(ctx, s.encode(key))}
		var err error
		item.Value, err = replies[i].Bytes()
		if goredis.HasErrorPrefix(err, "WRONGTYPE") {
			item.Lasting = s.client().PTTL(ctx, s.encode(key)).Val() == -1
			item.Fields, err = s.readHash(ctx, key)
		}
		switch {
		case err == nil, goredis.HasErrorPrefix(err, "WRONGTYPE"): // a list or a set exists too
			items = append(items, item)
		case !errors.Is(err, goredis.Nil):
			return nil, s.named(err)
		}
	}
	return items, nil
}

func (s *Sink) readHash(ctx context.Context, key string) (map[string]string, error) {
	stored, err := s.client().HGetAll(ctx, s.encode(key)).Result()
	if err != nil {
		return nil, err
	}
	return s.decodeFields(stored), nil
}
