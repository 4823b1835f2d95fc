package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/sinks"
)

// invalidations is the channel on which a server names the keys that were written. Being subscribed
// also has the server close the connection, and not grow without end, if the worker stalls.
const invalidations = "__redis__:invalidate"

// A feed is a sinks.Feed, with one line to each primary.
type feed struct {
	sink   *Sink
	lines  []*line
	stamps survey
	globs  []string
	// rightsTried is when the user was last seen to have the right to read their keys, in Unix nanoseconds.
	rightsTried atomic.Int64
	reading     sync.WaitGroup
}

// A line is one connection, which is never made anew.
type line struct {
	client *goredis.Client
	events *goredis.PubSub
	// turn lets one ping be under way. Pongs is closed when the line has failed.
	turn  sync.Mutex
	pongs chan struct{}
}

// Listen implements sinks.Listener.
func (s *Sink) Listen(ctx context.Context, globs []string, written func([]string)) (_ sinks.Feed, err error) {
	nodes, err := s.nodes(ctx)
	if err != nil {
		return nil, err
	}
	f := &feed{sink: s, stamps: takeSurvey(ctx, s.servers, nodes), globs: globs}
	prefixes := trackedPrefixes(globs, s.encoding)
	var proven atomic.Bool
	for _, n := range nodes {
		err = cmp.Or(err, f.stamps[n.name].err)
		if err == nil {
			err = f.open(ctx, n, prefixes, func(stored []string) {
				if slices.Contains(stored, trialKey) {
					proven.Store(true)
				}
				written(s.decodeAll(stored))
			})
		}
	}
	if err == nil {
		err = f.try(ctx, &proven)
	}
	if err == nil {
		return f, nil
	}
	f.Close()
	if refusesCommand(err) {
		err = fmt.Errorf("%w: %w", sinks.ErrRefused, err)
	}
	return nil, err
}

const trialKey = sinks.OwnPrefix + "trial"

// try shows that a write is told of. A server that only imitates Redis may take the command and say nothing.
func (f *feed) try(ctx context.Context, proven *atomic.Bool) error {
	err := f.sink.client().Set(ctx, trialKey, "", time.Second).Err()
	if err == nil {
		_, err = f.Absent(ctx, []string{trialKey})
	}
	if err == nil {
		err = f.Sync(ctx)
	}
	if err == nil {
		err = f.Verify(ctx)
	}
	if err == nil && !proven.Load() {
		return sinks.ErrRefused
	}
	return err
}

// open has a connection redirect what it tracks to itself, so that neither can outlive the other.
func (f *feed) open(ctx context.Context, n node, prefixes []string, written func([]string)) error {
	opts := oneConnection(n.client)
	opts.ReadBufferSize = 64 << 10
	opts.OnConnect = func(ctx context.Context, conn *goredis.Conn) error {
		reply, err := askInfo(ctx, conn)
		switch {
		case err != nil:
			return err
		case reply["run_id"] == "":
			return fmt.Errorf("%w: it does not say in INFO who it is", sinks.ErrRefused)
		case !strings.HasPrefix(f.stamps[n.name].text, reply["run_id"]):
			return sinks.ErrChanged
		}
		id, err := conn.ClientID(ctx).Result()
		command := []any{"client", "tracking", "on", "redirect", id, "bcast"}
		for _, prefix := range prefixes {
			command = append(command, "prefix", prefix)
		}
		if err == nil {
			err = conn.Do(ctx, command...).Err()
		}
		return err
	}
	l := &line{client: goredis.NewClient(opts), pongs: make(chan struct{}, 1)}
	l.events = l.client.Subscribe(ctx)
	f.lines = append(f.lines, l)
	if err := l.events.Subscribe(ctx, invalidations); err != nil {
		return err
	}
	if _, err := l.events.ReceiveTimeout(ctx, timeout); err != nil {
		return err
	}
	f.reading.Go(func() { l.read(context.WithoutCancel(ctx), written) })
	return nil
}

// read ends with the connection, and at a FLUSHDB, whose message the library takes for a fault.
func (l *line) read(ctx context.Context, written func([]string)) {
	defer close(l.pongs)
	for {
		event, err := l.events.Receive(ctx)
		switch e := event.(type) {
		case *goredis.Message:
			written(e.PayloadSlice)
		case *goredis.Pong:
			l.pongs <- struct{}{}
		}
		if err != nil {
			return
		}
	}
}

// sync pings twice. The server tells of a write at the end of the turn in which it may also have answered the first.
func (l *line) sync(ctx context.Context) error {
	l.turn.Lock()
	defer l.turn.Unlock()
	silence := time.AfterFunc(timeout, func() { _ = l.events.Close() }) // which ends read
	defer silence.Stop()
	for range 2 {
		if err := l.events.Ping(context.WithoutCancel(ctx)); err != nil {
			return err
		}
		if _, alive := <-l.pongs; !alive {
			return errLinkLost
		}
	}
	return nil
}

func (f *feed) Sync(ctx context.Context) error {
	var g errgroup.Group
	for _, l := range f.lines[1:] {
		g.Go(func() error { return l.sync(ctx) })
	}
	return errors.Join(f.lines[0].sync(ctx), g.Wait())
}

func (f *feed) Verify(ctx context.Context) error {
	if f.stamps.outdated() || f.stamps.hasStrays() || len(f.stamps.changed(ctx, f.sink.servers)) > 0 {
		return sinks.ErrChanged
	}
	return f.tryRights(ctx)
}

// rightsHoldFor is shorter than the last of the default repeats, which so finds the keys that were not announced meanwhile.
const rightsHoldFor = 5 * time.Second

// tryRights reads a made-up key of each glob. A server may not tell a user of the keys that it is not allowed to read.
func (f *feed) tryRights(ctx context.Context) error {
	if time.Since(time.Unix(0, f.rightsTried.Load())) < rightsHoldFor {
		return nil
	}
	began := time.Now()
	replies, err := f.sink.client().Pipelined(ctx, func(pipe goredis.Pipeliner) error {
		for _, g := range f.globs {
			pipe.Get(ctx, f.sink.encode(glob.Sample(g, trialKey)))
		}
		return nil
	})
	if err != nil && !answered(err) {
		return err
	}
	if slices.ContainsFunc(replies, func(r goredis.Cmder) bool { return goredis.HasErrorPrefix(r.Err(), "NOPERM") }) {
		return fmt.Errorf("%w: the user may not GET all the keys that the patterns fit", sinks.ErrRefused)
	}
	f.rightsTried.Store(began.UnixNano())
	return nil
}

func (f *feed) Absent(ctx context.Context, keys []string) (absent []string, err error) {
	replies, err := f.sink.client().Pipelined(ctx, func(pipe goredis.Pipeliner) error {
		for _, key := range keys {
			pipe.Exists(ctx, f.sink.encode(key))
		}
		return nil
	})
	for i, reply := range replies {
		if n, err := reply.(*goredis.IntCmd).Result(); err == nil && n == 0 {
			absent = append(absent, keys[i])
		}
	}
	return absent, err
}

func (f *feed) Close() {
	for _, l := range f.lines {
		// Nothing is owed to the server.
		_ = l.events.Close()
		_ = l.client.Close()
	}
	f.reading.Wait()
}
