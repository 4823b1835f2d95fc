package memcache

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
)

// A discovery finds the nodes behind the one address of a cache. The configuration endpoint
// of ElastiCache leads to any one of them, so a delete that is sent there misses the others.
type discovery struct {
	endpoint *node

	mu sync.Mutex
	// plain says that the server has no such list.
	plain   bool
	members []string
}

// addresses returns those that were listed last, or else the endpoint's own.
func (d *discovery) addresses(ctx context.Context) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.plain {
		_ = d.endpoint.exchange(ctx, d.ask) // the probe of a node reports outages
	}
	if d.plain {
		d.endpoint.hangUp()
	}
	if len(d.members) < 2 {
		return []string{d.endpoint.name}
	}
	return d.members
}

// ask reads the list of nodes, or notes that the server has none.
func (d *discovery) ask(c *conn) error {
	// A proxy hangs up on the question. Only after an answer does that tell anything.
	if err := c.greet(); err != nil {
		return err
	}
	var members []string
	err := c.list("config get cluster", func(line string) error {
		for entry := range strings.FieldsSeq(line) {
			if parts := strings.Split(entry, "|"); len(parts) == 3 { // name, IP address and port
				members = append(members, net.JoinHostPort(parts[0], parts[2]))
			}
		}
		return nil
	})
	switch {
	case err == nil:
		d.members = members
	case d.members == nil && (errors.Is(err, io.EOF) || errors.Is(err, errRefused)):
		d.plain = true
		return nil
	}
	return err
}
