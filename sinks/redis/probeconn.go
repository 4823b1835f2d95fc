package redis

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"

	"github.com/invalidator/invalidator/sinks"
)

// A probeConn is one connection, which is never made anew. So all that it tells is of one server.
type probeConn struct {
	client *goredis.Client
	// tag puts a marker's key in a slot of the node, in a cluster.
	tag string
	// alone says that the address is given as that of one server, and sharded that it may have several behind it.
	alone, sharded bool
	// read holds the value of each key of a marker for which it had an answer. That of a missing key is empty.
	read map[string]string
}

var errLinkLost = errors.New("the connection was lost")

func newProbeConn(like *goredis.Client, tag string, alone bool) *probeConn {
	return &probeConn{client: goredis.NewClient(oneConnection(like)), tag: tag, alone: alone}
}

// oneConnection returns the options of a client that dials once.
func oneConnection(like *goredis.Client) *goredis.Options {
	from := like.Options()
	var dialled atomic.Bool
	return &goredis.Options{
		Addr:                       from.Addr,
		DB:                         from.DB,
		Username:                   from.Username,
		CredentialsProviderContext: from.CredentialsProviderContext,

		Protocol:                 2,
		DisableIdentity:          true,
		MaintNotificationsConfig: noMaintenance(),

		MaxRetries:            -1,
		DialerRetries:         1,
		DialTimeout:           timeout,
		ReadTimeout:           timeout,
		WriteTimeout:          timeout,
		ContextTimeoutEnabled: true,

		ReadBufferSize:  4096,
		WriteBufferSize: 4096,
		PoolSize:        2,
		Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
			if dialled.Swap(true) {
				return nil, errLinkLost
			}
			return from.Dialer(ctx, network, address)
		},
	}
}

func (c *probeConn) close() {
	if c != nil {
		_ = c.client.Close() // nothing is in flight
	}
}

// A report is what a probeConn found.
type report struct {
	info info
	// markers is nil if the user may not read or store them.
	markers map[string]string
	// uneven is a sinks.Node.Uneven.
	uneven map[string][]string
}

func (r report) Agrees(other report) bool {
	return r.info.process() == other.info.process() && maps.Equal(r.markers, other.markers)
}

// ask reads the server's INFO and some markers. Unless the right to store those is known to be granted, it tries that too.
// It does not always try, since a server whose writes are paused would not answer.
func (c *probeConn) ask(ctx context.Context, markers []string, granted bool) (t report, err error) {
	t.info, err = askInfo(ctx, c.client)
	if err != nil {
		return t, err
	}
	if t.info["run_id"] != "" {
		calls, err := askCalls(ctx, c.client)
		if err != nil {
			return t, err
		}
		t.info[swapsField] = calls["swapdb"]
	}
	c.sharded = c.alone && t.info.mayHaveShards(c.client.Options().Addr)
	pipe := c.client.Pipeline()
	var replies []*goredis.Cmd
	for _, name := range markers {
		for _, key := range c.markerKeys(name) {
			replies = append(replies, pipe.Do(ctx, "get", key))
		}
	}
	if absent := sinks.OwnPrefix + "probe" + c.tag; !granted {
		replies = append(replies, pipe.Do(ctx, "set", absent, "", "xx"), pipe.Do(ctx, "get", absent))
	}
	if _, err := pipe.Exec(ctx); err != nil && !answered(err) {
		return t, err
	}
	if slices.ContainsFunc(replies, func(r *goredis.Cmd) bool { return refusesCommand(r.Err()) }) {
		return t, nil
	}
	t.markers = map[string]string{}
	t.uneven = map[string][]string{}
	c.read = map[string]string{}
	for _, name := range markers {
		keys := c.markerKeys(name)
		values, err := c.valuesOf(keys, replies)
		replies = replies[len(keys):]
		switch {
		case err != nil:
			return t, err
		case len(values) == 1:
			t.markers[name] = values[0]
		case len(values) > 1:
			t.uneven[name] = values
		}
	}
	return t, nil
}

// valuesOf returns the distinct values of one marker's keys. A shard that is away fails only its own deletes, so only the first key must answer.
func (c *probeConn) valuesOf(keys []string, replies []*goredis.Cmd) ([]string, error) {
	var values []string
	for i, key := range keys {
		value, err := replies[i].Text()
		absent := errors.Is(err, goredis.Nil) || goredis.HasErrorPrefix(err, "ASK") || goredis.HasErrorPrefix(err, "MOVED")
		if err == nil || absent {
			values = append(values, value)
			c.read[key] = value
		} else if i == 0 {
			return nil, err
		}
	}
	return distinct(values), nil
}

// mark leaves out the keys of shards that did not answer. When those are back, their old markers tell what they have missed.
func (c *probeConn) mark(ctx context.Context, markers map[string]string) error {
	pipe := c.client.Pipeline()
	replaced := map[string]*goredis.StringCmd{}
	var writes []*goredis.StatusCmd
	for name, value := range markers {
		for i, key := range c.markerKeys(name) {
			old, answered := c.read[key]
			if !answered && i > 0 {
				continue
			}
			args := goredis.SetArgs{TTL: sinks.MarkerLife}
			if old != "" { // if it has gone since, SWAPDB may have brought other keys, which it must not vouch for
				args.Mode = "xx"
			}
			if c.sharded {
				replaced[key] = pipe.Get(ctx, key)
			}
			writes = append(writes, pipe.SetArgs(ctx, key, value, args))
		}
	}
	_, _ = pipe.Exec(ctx) // each reply has its error
	if err := c.restoreChanged(ctx, replaced); err != nil {
		return err
	}
	for _, write := range writes {
		if err := write.Err(); err != nil {
			return err
		}
	}
	return nil
}

// restoreChanged puts back those replaced markers that had changed since they were read. A shard can go back
// to older data without ending the connection, and then its marker is all that tells the next probe.
func (c *probeConn) restoreChanged(ctx context.Context, replaced map[string]*goredis.StringCmd) error {
	pipe := c.client.Pipeline()
	for key, reply := range replaced {
		if value := reply.Val(); value != "" && value != c.read[key] {
			pipe.Set(ctx, key, value, sinks.MarkerLife)
		}
	}
	_, err := pipe.Exec(ctx)
	return err
}

// holdsNothing reports whether a server is known to have no key but the markers of workers.
func (c *probeConn) holdsNothing(ctx context.Context, t report) bool {
	const few = 100 + 8*copies
	count, known := t.info.keys(c.client.Options().DB)
	switch {
	case known && count > few:
		return false
	case known && count == 0 && !c.sharded: // INFO tells of one shard at most
		return true
	}
	keys, next, err := c.client.Scan(ctx, 0, "", 10*few).Result()
	isForeign := func(key string) bool { return !strings.HasPrefix(key, sinks.OwnPrefix) }
	return err == nil && next == 0 && !slices.ContainsFunc(keys, isForeign)
}
