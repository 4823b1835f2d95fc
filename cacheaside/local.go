package cacheaside

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/redis/go-redis/v9"

	"github.com/invalidator/invalidator/internal/glob"
)

// silence is how long a subscription may be quiet before it is asked for a sign of life.
const silence = time.Second

// A Local keeps values in this process, and drops those whose keys are published
// on a Redis channel, the worker's setting notify, or fit a glob that is published on
// that name with ".patterns" after it. It keeps nothing while its
// subscription is broken. Caches may share one.
type Local struct {
	client  redis.UniversalClient
	channel string
	// slots holds entries and, while a key is being read, an empty placeholder.
	// An announcement removes either, so a read that it overtakes is not kept.
	slots *lru.Cache[string, *entry]

	mu   sync.Mutex
	live bool
}

// NewLocal returns a Local for so many keys. It keeps nothing until Run is called.
func NewLocal(client redis.UniversalClient, channel string, keys int) *Local {
	insist(client != nil, "the client is nil")
	slots, _ := lru.New[string, *entry](max(keys, 1)) // fails only for a smaller size
	return &Local{client: client, channel: channel, slots: slots}
}

// Run keeps up the subscription until ctx ends.
func (l *Local) Run(ctx context.Context) {
	for ctx.Err() == nil {
		l.listen(ctx)
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
		}
	}
}

// listen returns at the first sign of trouble, since go-redis would reconnect
// without a word about what was missed.
func (l *Local) listen(ctx context.Context) {
	subscription := l.client.Subscribe(ctx, l.channel)
	defer subscription.Close()
	stopWatching := context.AfterFunc(ctx, func() { _ = subscription.Close() })
	defer stopWatching()
	defer l.reset(false)
	if subscription.Subscribe(ctx, l.channel+".patterns") != nil {
		return
	}
	for pinged := false; ; {
		message, err := subscription.ReceiveTimeout(ctx, silence)
		if errors.Is(err, os.ErrDeadlineExceeded) && !pinged {
			err = subscription.Ping(ctx)
			pinged = true
		} else {
			pinged = false
		}
		if err != nil && !redis.HasErrorPrefix(err, "NOPERM") { // an ACL may allow just the first channel
			return
		}
		switch m := message.(type) {
		case *redis.Subscription:
			if m.Channel == l.channel {
				l.reset(true)
			}
		case *redis.Message:
			if m.Channel == l.channel {
				l.forget(m.Payload)
			} else {
				l.forgetAll(m.Payload)
			}
		}
	}
}

func (l *Local) reset(live bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.live = live
	l.slots.Purge()
}

func (l *Local) forget(key string) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slots.Remove(key)
}

func (l *Local) forgetAll(pattern string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	prefix := glob.Prefix(pattern)
	for _, key := range l.slots.Keys() {
		if strings.HasPrefix(key, prefix) && glob.Match(pattern, key) {
			l.slots.Remove(key)
		}
	}
}

func (l *Local) get(key string) (entry, bool) {
	if l == nil {
		return entry{}, false
	}
	if e, ok := l.slots.Get(key); ok && time.Now().UnixMilli() < e.Expires {
		return *e, true
	}
	return entry{}, false
}

// expect is called before a key is read, and its result with what was read.
func (l *Local) expect(key string) (keep func(entry)) {
	if l == nil {
		return func(entry) {}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	placeholder, ok := l.slots.Peek(key)
	if l.live && (!ok || placeholder.cached) {
		placeholder = &entry{}
		l.slots.Add(key, placeholder)
	}
	return func(e entry) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if now, ok := l.slots.Peek(key); ok && now == placeholder && e.cached {
			l.slots.Add(key, &e)
		}
	}
}
