package mongostream

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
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
	// members are direct clients, by host. They have no login, since they only say hello.
	members map[string]client
}

type client struct {
	*mongo.Client
	uri, hosts string
	secure     *tls.Config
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

// renew connects anew if the URI has changed. The client before stays open for the calls that are under way.
func (c *clients) renew() error {
	c.read = time.Now()
	uri, err := c.opts.URI()
	if err != nil {
		return err
	}
	uri = strings.TrimSpace(uri)
	if c.now.Client != nil && uri == c.now.uri {
		return nil
	}
	config := c.configure(uri)
	next, err := mongo.Connect(config)
	if err != nil {
		return err
	}
	_ = c.old.close() // its login may be void by now
	c.old = c.now
	c.now = client{Client: next, uri: uri, hosts: strings.Join(config.Hosts, ","), secure: config.TLSConfig}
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
	return connectTo(host, config.TLSConfig, config.Auth)
}

func connectTo(host string, secure *tls.Config, login *options.Credential) (client, error) {
	member := options.Client().SetHosts([]string{host}).SetDirect(true).SetAppName("invalidator").SetServerSelectionTimeout(time.Second)
	member.SetServerMonitoringMode(options.ServerMonitoringModePoll) // which takes one connection less
	member.Auth = login
	member.TLSConfig = secure
	connected, err := mongo.Connect(member)
	return client{Client: connected}, err
}

// ofMembers returns a client for each of some hosts, and closes those of others.
func (c *clients) ofMembers(hosts []string) map[string]client {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	wanted := map[string]client{}
	for _, host := range hosts {
		if member, exists := c.members[host]; exists {
			wanted[host] = member
			delete(c.members, host)
		} else if member, err := connectTo(host, c.now.secure, nil); err == nil {
			wanted[host] = member
		}
	}
	_ = c.closeMembers() // they have left the set, or taken it over
	c.members = wanted
	return maps.Clone(wanted)
}

func (c *clients) closeMembers() (err error) {
	for _, member := range c.members {
		err = errors.Join(err, member.close())
	}
	return err
}

func (c *clients) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	return errors.Join(c.old.close(), c.now.close(), c.closeMembers())
}

func (c client) close() error {
	if c.Client == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return c.Disconnect(ctx)
}
