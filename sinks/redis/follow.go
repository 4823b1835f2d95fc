package redis

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/invalidator/invalidator/sinks"
)

// A cursor is the server's number, an @, and the stamp of the node that gave it. That of
// a sorted set has this before it; each set is first taken for a plain one.
const sorted = "z"

// Follow implements sinks.Follower.
func (s *Sink) Follow(ctx context.Context, leads []sinks.Lead) (failures []sinks.Failure, err error) {
	down := s.downNodes()

	pipe := s.client().Pipeline()
	replies := make([]goredis.Cmder, len(leads))
	for i, l := range leads {
		leads[i].Texts = nil
		if len(down) > 0 {
			if node := s.nodeOf(ctx, s.encode(l.Key)); down[node] != nil {
				failures = append(failures, sinks.Failure{Index: i, Node: node, Err: down[node]})
				continue
			}
		}
		replies[i] = s.step(ctx, pipe, l)
	}
	// A failure to connect or to log in is not set on the commands.
	if _, err := pipe.Exec(ctx); err != nil && !slices.ContainsFunc(replies, func(r goredis.Cmder) bool { return r != nil && r.Err() != nil }) {
		return nil, s.named(err)
	}
	for i, reply := range replies {
		if reply == nil {
			continue
		}
		if err := s.take(ctx, &leads[i], reply); err != nil {
			failure, err := s.blame(ctx, i, leads[i].Key, err)
			if err != nil {
				return nil, s.named(err)
			}
			failures = append(failures, failure)
		}
	}
	if len(down) > 0 && s.allDown(ctx) {
		return nil, s.named(errNoNode)
	}
	return failures, ctx.Err()
}

// step queues the command that reads on along a lead.
func (s *Sink) step(ctx context.Context, pipe goredis.Pipeliner, l sinks.Lead) goredis.Cmder {
	if l.Page == 0 {
		return pipe.Get(ctx, s.encode(l.Key))
	}
	digits, _, _ := strings.Cut(l.Cursor, "@")
	digits, isSorted := strings.CutPrefix(digits, sorted)
	cursor, _ := strconv.ParseUint(digits, 10, 64) // none is 0
	if l.Hash {
		return pipe.HScan(ctx, s.encode(l.Key), cursor, "", int64(l.Page))
	}
	if isSorted {
		return pipe.ZScan(ctx, s.encode(l.Key), cursor, "", int64(l.Page))
	}
	return pipe.SScan(ctx, s.encode(l.Key), cursor, "", int64(l.Page))
}

// take gives a lead what the reply to its step holds.
func (s *Sink) take(ctx context.Context, l *sinks.Lead, reply goredis.Cmder) error {
	page, isPage := reply.(*goredis.ScanCmd)
	switch err := reply.Err(); {
	case errors.Is(err, goredis.Nil):
		return nil
	case isPage && !l.Hash && l.Cursor == "" && goredis.HasErrorPrefix(err, "WRONGTYPE"):
		l.Cursor = sorted
		return nil
	case err != nil:
		return err
	case !isPage:
		l.Texts = []string{s.plain(reply.(*goredis.StringCmd).Val())}
		return nil
	}
	kind := ""
	step := 1
	if strings.HasPrefix(l.Cursor, sorted) || l.Hash {
		kind = sorted
		step = 2 // each member has its score or value after it
	}
	members, next := page.Val()
	for i := 0; i < len(members); i += step {
		if !l.Hash {
			l.Texts = append(l.Texts, s.plain(members[i]))
		} else if field, ok := s.decodeField(members[i]); ok {
			l.Texts = append(l.Texts, field, members[i+1])
		}
	}
	return s.advance(ctx, l, kind, next)
}

// advance moves a cursor. On another process its number means something else, so a walk of several
// pages counts only if the node has the same stamp before its first page and after its last.
func (s *Sink) advance(ctx context.Context, l *sinks.Lead, kind string, next uint64) error {
	_, before, stamped := strings.Cut(l.Cursor, "@")
	switch {
	case !stamped && next == 0:
		l.Cursor = ""
		return nil
	case stamped && next != 0:
		l.Cursor = kind + strconv.FormatUint(next, 10) + "@" + before
		return nil
	}
	now, err := stampOf(ctx, s.servers, s.encode(l.Key))
	if err != nil {
		return err
	}
	l.Cursor = kind + "0@" + now
	if stamped && now == before {
		l.Cursor = ""
	}
	return nil
}
