package mongostream

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
)

// rereadAfter is how long a URI that was read is taken to hold.
const rereadAfter = 250 * time.Millisecond

// clients follow a URI that changes. The driver keeps one login for the life of a client.
type clients struct {
	opts Options

	mu     sync.Mutex
	read   time.Time
	closed bool
	// old is the one before now, which may still have calls under way.
	now, old client
}

type client struct {
	*mongo.Client
	uri, hosts string
}

func (c *clients) current() client {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed && time.Since(c.read) > rereadAfter {
		if err := c.renew(); err != nil {
			c.opts.Logger.Warn("the new URI cannot be used, so the old one stays", "error", err)
		}
	}
	return c.now
}

func (c *clients) renew() error {
	c.read = time.Now()
	uri, err := c.opts.URI()
	uri = strings.TrimSpace(uri)
	if err != nil || c.now.Client != nil && uri == c.now.uri {
		return err
	}
	config := c.configure(uri)
	next, err := mongo.Connect(config)
	if err != nil {
		return err
	}
	_ = c.old.close() // its login may be void by now
	c.old, c.now = c.now, client{next, uri, strings.Join(config.Hosts, ",")}
	return nil
}

// configure overrules what the application's own URI may say. A change stream takes only the read
// concern majority, which it has without being told, and a lookup must see the latest writes.
func (c *clients) configure(uri string) *options.ClientOptions {
	config := options.Client().SetAppName("invalidator").SetServerSelectionTimeout(3 * time.Second).
		ApplyURI(uri).SetReadPreference(readpref.Primary())
	config.ReadConcern = nil
	if c.opts.TLS != nil {
		config.SetTLSConfig(c.opts.TLS)
	}
	return config
}

// direct returns a new client of one member, with the same login.
func (c *clients) direct(host string) (client, error) {
	config := c.configure(c.current().uri)
	member := options.Client().SetHosts([]string{host}).SetDirect(true).SetAppName("invalidator").SetServerSelectionTimeout(time.Second)
	member.Auth, member.TLSConfig = config.Auth, config.TLSConfig
	connected, err := mongo.Connect(member)
	return client{Client: connected}, err
}

func (c *clients) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	return errors.Join(c.old.close(), c.now.close())
}

func (c client) close() error {
	if c.Client == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return c.Disconnect(ctx)
}
