package cacheaside

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
)

// A Store is Redis or Memcached.
type Store interface {
	// get returns nil for a miss.
	get(ctx context.Context, key string) ([]byte, error)
	// swap replaces old by next at once, if the key holds it. Nil is no value.
	swap(ctx context.Context, key string, old, next []byte, ttl time.Duration) (bool, error)
}

// Redis returns a Store on Redis or Valkey, in any topology. The client must
// read from primaries.
func Redis(client redis.UniversalClient) Store {
	insist(client != nil, "the client is nil")
	return redisStore{client}
}

type redisStore struct{ client redis.UniversalClient }

func (s redisStore) get(ctx context.Context, key string) ([]byte, error) {
	value, err := s.client.Get(ctx, key).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return value, err
}

var swapScript = redis.NewScript(`
if (redis.call("GET", KEYS[1]) or "") ~= ARGV[1] then return 0 end
if ARGV[2] == "" then redis.call("DEL", KEYS[1]) else redis.call("SET", KEYS[1], ARGV[2], "PX", ARGV[3]) end
return 1`)

func (s redisStore) swap(ctx context.Context, key string, old, next []byte, ttl time.Duration) (bool, error) {
	return swapScript.Run(ctx, s.client, []string{key}, old, next, max(ttl.Milliseconds(), 1)).Bool()
}

// Memcached returns a Store on Memcached. It counts time in whole seconds.
func Memcached(client *memcache.Client) Store {
	insist(client != nil, "the client is nil")
	return memcachedStore{client}
}

type memcachedStore struct{ client *memcache.Client }

func (s memcachedStore) get(_ context.Context, key string) ([]byte, error) {
	item, err := s.client.Get(key)
	if err != nil {
		return nil, unlessLost(err)
	}
	return append([]byte{}, item.Value...), nil
}

func (s memcachedStore) swap(_ context.Context, key string, old, next []byte, ttl time.Duration) (bool, error) {
	if old == nil {
		err := s.client.Add(&memcache.Item{Key: key, Value: next, Expiration: expiration(ttl)})
		return err == nil, unlessLost(err)
	}
	// add gives no CAS value, and what is read back may be another's lease by now.
	item, err := s.client.Get(key)
	if err != nil || !bytes.Equal(item.Value, old) {
		return false, unlessLost(err)
	}
	item.Value = next
	item.Expiration = expiration(ttl)
	if next == nil {
		item.Expiration = -1
	}
	err = s.client.CompareAndSwap(item)
	return err == nil, unlessLost(err)
}

// expiration adds a second, since the server's clock may tick at any moment.
func expiration(ttl time.Duration) int32 {
	const longest = 30 * 24 * time.Hour // more would be read as a date
	return int32(min(ttl+time.Second, longest).Round(time.Second) / time.Second)
}

// unlessLost drops the errors that only say that another came first.
func unlessLost(err error) error {
	if errors.Is(err, memcache.ErrCacheMiss) || errors.Is(err, memcache.ErrNotStored) || errors.Is(err, memcache.ErrCASConflict) {
		return nil
	}
	return err
}
