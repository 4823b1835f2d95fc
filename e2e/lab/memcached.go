package lab

import (
	"os/user"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

// A MemcachedCache is some nodes. Its client places keys as gomemcache does.
type MemcachedCache struct {
	Nodes  []*Process
	Client *memcache.Client

	t         T
	addresses []string
}

// StartMemcached starts so many nodes.
func StartMemcached(t T, nodes int, flags ...string) *MemcachedCache {
	t.Helper()
	me, err := user.Current()
	Must(t, err)
	c := &MemcachedCache{t: t}
	for range nodes {
		p := NewProcess(t)
		p.Cmd = Memcached.Command(t, "memcached", append([]string{"-l", "127.0.0.1", "-p", p.Port, "-u", me.Username, "-t", "1", "-m", "512"}, flags...)...)
		p.Start()
		c.Nodes, c.addresses = append(c.Nodes, p), append(c.addresses, p.Addr)
	}
	c.connect()
	return c
}

func (c *MemcachedCache) connect() {
	c.Client = memcache.New(c.addresses...)
	c.Client.Timeout, c.Client.MaxIdleConns = 10*time.Second, 64
	c.t.Cleanup(func() { _ = c.Client.Close() })
}

// Only returns the cache that consists of some of c's nodes.
func (c *MemcachedCache) Only(nodes ...int) *MemcachedCache {
	part := &MemcachedCache{t: c.t}
	for _, i := range nodes {
		part.Nodes, part.addresses = append(part.Nodes, c.Nodes[i]), append(part.addresses, c.addresses[i])
	}
	part.connect()
	return part
}

// BehindTwemproxy returns the cache that a proxy makes of c's nodes.
func (c *MemcachedCache) BehindTwemproxy() *MemcachedCache {
	c.t.Helper()
	p := StartTwemproxy(c.t, false, c.addresses...)
	proxy := &MemcachedCache{t: c.t, Nodes: []*Process{p}, addresses: []string{p.Addr}}
	proxy.connect()
	return proxy
}

// Fill implements Cache.
func (c *MemcachedCache) Fill(keys ...string) {
	c.t.Helper()
	for _, key := range keys {
		Must(c.t, c.Client.Set(&memcache.Item{Key: key, Value: []byte("cached")}))
	}
}

// Store implements Cache.
func (c *MemcachedCache) Store(key, value string) {
	c.t.Helper()
	Must(c.t, c.Client.Set(&memcache.Item{Key: key, Value: []byte(value), Expiration: 3600}))
}

// Value implements Cache.
func (c *MemcachedCache) Value(key string) string {
	item, err := c.Client.Get(key)
	if err != nil {
		return ""
	}
	return string(item.Value)
}

// Present implements Cache.
func (c *MemcachedCache) Present(keys ...string) []string {
	c.t.Helper()
	present, err := c.Find(keys...)
	Must(c.t, err)
	return present
}

// Find implements Cache.
func (c *MemcachedCache) Find(keys ...string) (present []string, err error) {
	for part := range slices.Chunk(keys, 500) {
		items, err := c.Client.GetMulti(part)
		if err != nil {
			return nil, err
		}
		for _, key := range part {
			if items[key] != nil {
				present = append(present, key)
			}
		}
	}
	return present, nil
}

// Settings implements Cache.
func (c *MemcachedCache) Settings() Map { return Map{"type": "memcached", "addresses": c.addresses} }
