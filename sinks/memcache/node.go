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
	"time"

	"github.com/invalidator/invalidator/sinks"
)

// window is how many deletes are sent before their replies are read. The
// replies must fit the socket's buffer, or both sides would wait to write.
const window = 2048

// A node is one server. gomemcache takes a round trip for each key, so deletes
// go over a pipelined connection of their own.
type node struct {
	name string // as it is dialled, and as placement hashes it
	tls  *tls.Config

	mu   sync.Mutex
	idle []*conn
	down error

	// These are Probe's alone: what name last resolved to, and whether the node
	// hangs up when asked for its statistics, as a proxy does.
	addresses []string
	proxy     bool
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
	if last := len(n.idle) - 1; last >= 0 {
		c, n.idle = n.idle[last], n.idle[:last]
	}
	n.mu.Unlock()

	var err error
	if c != nil {
		err = talk(c)
		if err != nil {
			_ = c.Close() // it is out of step
		}
	}
	if c == nil || err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		c, err = n.connect(ctx)
		if err != nil {
			return err
		}
		err = talk(c)
		if err != nil {
			_ = c.Close()
		}
	}
	if err == nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.idle = append(n.idle, c)
	}
	return err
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

// delete removes the keys of batch at the indexes in share.
func (n *node) delete(ctx context.Context, batch []sinks.Delete, share []int, insist bool) sinks.Result {
	result := sinks.Result{Hits: map[string]int{}}
	failed := n.each(ctx, share, window, insist, func(c *conn, part []int) error { return n.pipeline(c, batch, part, &result) })
	result.Failures = append(result.Failures, failed...)
	return result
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

var errNoCounter = errors.New("the key holds no counter")

// pipeline uses the classic command, which twemproxy passes on and md not.
func (n *node) pipeline(c *conn, batch []sinks.Delete, part []int, result *sinks.Result) error {
	c.out = c.out[:0]
	for _, i := range part {
		verb, end := "delete ", "\r\n"
		if batch[i].Op == sinks.OpBump {
			verb, end = "incr ", " 1\r\n"
		}
		c.out = append(append(append(c.out, verb...), batch[i].Key...), end...)
	}
	if err := c.send(c.out); err != nil {
		return err
	}
	var refused []sinks.Failure
	for _, i := range part {
		line, err := c.in.ReadSlice('\n')
		switch {
		case err != nil:
			return err
		case string(line) == "NOT_FOUND\r\n":
		case string(line) == "DELETED\r\n", batch[i].Op == sinks.OpBump && '0' <= line[0] && line[0] <= '9':
			result.Hits[batch[i].Rule]++
		case strings.HasPrefix(string(line), "CLIENT_ERROR cannot increment"):
			refused = append(refused, sinks.Failure{Index: i, Node: n.name, Err: errNoCounter, Permanent: true})
		case strings.HasPrefix(string(line), "SERVER_ERROR"): // such as a node behind a proxy
			refused = append(refused, sinks.Failure{Index: i, Node: n.name, Err: errors.New(strings.TrimSpace(string(line)))})
		default:
			return fmt.Errorf("unexpected reply %.80q", line)
		}
	}
	result.Failures = append(result.Failures, refused...)
	return nil
}
