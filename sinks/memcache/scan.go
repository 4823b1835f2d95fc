package memcache

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	gomemcache "github.com/bradfitz/gomemcache/memcache"

	"github.com/invalidator/invalidator/internal/spool"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
)

var (
	errBusy    = errors.New("the crawler is busy")
	errRefused = errors.New("the server refuses")
)

// list sends a command whose reply is lines up to END.
func (c *conn) list(command string, visit func(line string) error) error {
	if err := c.send([]byte(command + "\r\n")); err != nil {
		return err
	}
	for {
		line, err := c.in.ReadString('\n')
		line = strings.TrimSpace(line)
		word, _, _ := strings.Cut(line, " ")
		isRefusal := strings.Contains(word, "ERROR") && !strings.HasPrefix(word, "key=")
		switch {
		case err != nil:
			return err
		case line == "END":
			return nil
		case strings.HasPrefix(line, "BUSY"), strings.HasPrefix(line, "ERROR locked"):
			return errBusy
		case isRefusal, strings.HasPrefix(line, "BADCLASS"):
			return fmt.Errorf("%w %s: %s", errRefused, command, line)
		}
		if err := visit(line); err != nil {
			return err
		}
	}
}

// Nodes implements sinks.Sink. A node that has left has taken its keys along: should it return, its marker tells what it missed.
func (s *Sink) Nodes(ctx context.Context, named string) ([]string, error) {
	f, err := s.fleet(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(f.names(), func(name string) bool { return named != "" && name != named }), nil
}

// Scan implements sinks.Sink. It calls page for every thousand keys that it
// passes, whether or not they fit, so that the caller can pace it.
func (s *Sink) Scan(ctx context.Context, of sinks.Listing, page func([]sinks.Entry) error) error {
	f, err := s.fleet(ctx)
	if err != nil {
		return err
	}
	failed := sinks.NodeErrors{}
	insist := f.away() != nil
	for _, n := range f.nodes {
		if !of.Covers(n.name) {
			continue
		}
		var enough error
		failure := n.failure()
		if failure == nil || insist {
			failure = n.scanInTurn(ctx, of.Prefix, func(entries []sinks.Entry) error {
				enough = page(entries)
				return enough
			})
		}
		if err := cmp.Or(enough, ctx.Err()); err != nil {
			return err
		}
		if failure != nil {
			failed[n.name] = fmt.Errorf("scan memcached at %s: %w", n.name, failure)
		}
	}
	if now, err := s.resolve(ctx); err == nil && of.Nodes == nil {
		for _, n := range now.nodes {
			if !slices.Contains(f.nodes, n) {
				failed[n.name] = fmt.Errorf("scan memcached at %s: %w", n.name, sinks.ErrChanged)
			}
		}
	}
	return failed.Err()
}

// scanInTurn waits for the node's crawler, which serves one reader at a time.
func (n *node) scanInTurn(ctx context.Context, prefix string, page func([]sinks.Entry) error) error {
	err := wait.Until(ctx, 200*time.Millisecond, func() (bool, error) {
		if err := n.scan(ctx, prefix, page); !errors.Is(err, errBusy) {
			return true, err
		}
		return false, nil
	})
	if errors.Is(err, io.EOF) {
		return errors.New("it hung up; a proxy cannot list keys, so name the nodes behind it")
	}
	return err
}

// scan takes the whole list before it hands on any of it. While the crawler waits
// for its reader it holds a lock, and so stalls the node's other clients.
func (n *node) scan(ctx context.Context, prefix string, page func([]sinks.Entry) error) error {
	var dumped spool.Spool
	defer dumped.Close()
	if err := n.dump(ctx, prefix, &dumped); err != nil {
		return err
	}
	var entries []sinks.Entry
	lines := bufio.NewScanner(&dumped)
	for passed := 1; lines.Scan(); passed++ {
		if entry, _ := n.entry(lines.Text()); entry.Key != "" { // dump has read it before
			entries = append(entries, entry)
		}
		if passed%1000 == 0 {
			if err := page(entries); err != nil {
				return err
			}
			entries = nil
		}
	}
	return cmp.Or(lines.Err(), page(entries))
}

// dump writes a line for each key: empty, unless it starts with prefix.
func (n *node) dump(ctx context.Context, prefix string, to io.Writer) error {
	c, err := n.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	out := bufio.NewWriter(to)
	// "metadump all" walks the LRU lists, and misses keys that are read meanwhile.
	err = c.list("lru_crawler metadump hash", func(line string) error {
		word, _, _ := strings.Cut(line, " ")
		entry, err := n.entry(word)
		if !strings.HasPrefix(entry.Key, prefix) || strings.HasPrefix(entry.Key, sinks.OwnPrefix) {
			line = ""
		}
		_, _ = out.WriteString(line + "\n") // Flush reports it
		return cmp.Or(err, ctx.Err(), c.SetDeadline(time.Now().Add(10*timeout)))
	})
	return cmp.Or(err, out.Flush())
}

// entry reads one line of the crawler's list.
func (n *node) entry(line string) (e sinks.Entry, err error) {
	e = sinks.Entry{Node: n.name, TTL: -1}
	for word := range strings.FieldsSeq(line) {
		name, value, _ := strings.Cut(word, "=")
		number, _ := strconv.ParseInt(value, 10, 64) // some values are words
		switch {
		case name == "key":
			e.Key, err = url.PathUnescape(value)
			if err != nil {
				return e, errors.New("a listed key is not percent-encoded")
			}
		case name == "size":
			e.Bytes = number
		case name == "la":
			e.Idle = max(time.Since(time.Unix(number, 0)), 0)
		case name == "exp" && number > 0:
			e.TTL = max(time.Until(time.Unix(number, 0)), 0)
		}
	}
	return e, nil
}

// Read implements sinks.Sink. It asks every node, whatever the placement.
func (s *Sink) Read(ctx context.Context, keys []string) ([]sinks.Item, error) {
	f, err := s.fleet(ctx)
	if err != nil {
		return nil, err
	}
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !fit(key) })
	var items []sinks.Item
	for i, n := range f.nodes {
		client := gomemcache.NewFromSelector(only(n.name))
		client.Timeout = 5 * timeout
		client.DialContext = func(context.Context, string, string) (net.Conn, error) { return n.dial(ctx) }
		found, err := client.GetMulti(keys)
		if err := errors.Join(err, client.Close()); err != nil {
			return nil, fmt.Errorf("read memcached at %s: %w", n.name, err)
		}
		for key, item := range found {
			items = append(items, sinks.Item{Key: key, Node: n.name, Value: item.Value, Misplaced: f.home != nil && f.home(key) != i})
		}
	}
	return items, nil
}

// only is a gomemcache selector, and the address that it selects.
type only string

func (o only) PickServer(string) (net.Addr, error) { return o, nil }
func (o only) Each(f func(net.Addr) error) error   { return f(o) }
func (o only) Network() string                     { return "tcp" }
func (o only) String() string                      { return string(o) }
