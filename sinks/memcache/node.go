package memcache

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/sinks"
)

// A node is one server. gomemcache takes a round trip for each key, so deletes
// go over a pipelined connection of their own.
type node struct {
	name string // as it is dialled, and as placement hashes it
	tls  *tls.Config

	mu   sync.Mutex
	idle []*conn
	down error
	// hangUps counts the calls of hangUp, so that a connection which was lent out meanwhile is not kept.
	hangUps int

	// meta says that the node is a server that knows the meta commands, and probed that it has answered a probe, which tells that.
	meta, probed atomic.Bool

	probing sync.Mutex
	// probeConn is the connection of the last probe, unless that failed. Link is the sinks.Node's.
	probeConn *conn
	link      int
	// proxy says that the node hangs up when it is asked for its statistics.
	proxy bool
}

type conn struct {
	net.Conn
	in  *bufio.Reader
	out []byte
}

func (n *node) failure() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.down
}

func (n *node) setFailure(err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.down = err
}

func (n *node) hangUp() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.idle {
		_ = c.Close() // nothing is in flight
	}
	n.idle = nil
	n.hangUps++
}

func (n *node) close() {
	n.hangUp()
	n.probing.Lock()
	defer n.probing.Unlock()
	if n.probeConn != nil {
		_ = n.probeConn.Close() // nothing is in flight
	}
}

// dial resolves the name anew each time, so that a pod that moved is found.
func (n *node) dial(ctx context.Context) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: timeout}
	if n.tls == nil {
		return dialer.DialContext(ctx, "tcp", n.name)
	}
	return (&tls.Dialer{NetDialer: dialer, Config: n.tls}).DialContext(ctx, "tcp", n.name)
}

func (n *node) connect(ctx context.Context) (*conn, error) {
	c, err := n.dial(ctx)
	if err != nil {
		return nil, err
	}
	return &conn{Conn: c, in: bufio.NewReaderSize(c, 32<<10)}, nil
}

// exchange lends talk a connection. One that lay idle may have been closed by a
// restart, so talk then gets a second chance on a new one.
func (n *node) exchange(ctx context.Context, talk func(*conn) error) error {
	var c *conn
	n.mu.Lock()
	hangUps := n.hangUps
	if last := len(n.idle) - 1; last >= 0 {
		c = n.idle[last]
		n.idle = n.idle[:last]
	}
	n.mu.Unlock()

	var err error
	if c != nil {
		err = talk(c)
		if err != nil {
			_ = c.Close() // it is out of step
		}
	}
	wasBroken := err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
	if c == nil || wasBroken {
		c, err = n.connect(ctx)
		if err != nil {
			return err
		}
		err = talk(c)
		if err != nil {
			_ = c.Close()
		}
	}
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.hangUps != hangUps {
		return c.Close()
	}
	n.idle = append(n.idle, c)
	return nil
}

func (c *conn) send(request []byte) error {
	if err := c.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	_, err := c.Write(request)
	return err
}

// greet asks for the version. A proxy passes the question on, to a node that may be away.
func (c *conn) greet() error {
	if err := c.send([]byte("version\r\n")); err != nil {
		return err
	}
	line, err := c.in.ReadString('\n')
	if err == nil && !strings.HasPrefix(line, "VERSION ") && !strings.HasPrefix(line, "SERVER_ERROR") {
		err = fmt.Errorf("unexpected reply %.80q", line)
	}
	return err
}

// each has talk do a share in parts of some size, until one fails. Unless insist is set, it does not try a node that is down.
func (n *node) each(ctx context.Context, share []int, size int, insist bool, talk func(c *conn, part []int) error) (failures []sinks.Failure) {
	err := n.failure()
	if insist {
		err = nil
	}
	for part := range slices.Chunk(share, size) {
		if err == nil {
			err = n.exchange(ctx, func(c *conn) error { return talk(c, part) })
			n.setFailure(err)
		}
		if err != nil {
			for _, i := range part {
				failures = append(failures, sinks.Failure{Index: i, Node: n.name, Err: err})
			}
		}
	}
	return failures
}
