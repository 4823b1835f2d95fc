package memcache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/invalidator/invalidator/sinks"
)

const (
	// keysPerGet keeps a request within what a proxy takes at once.
	keysPerGet = 100
	// maxNameBytes bounds a value that is to stand in a key. One byte more shows that it is too long.
	maxNameBytes = 16 << 10
)

var (
	errNoSets      = errors.New("memcached has no sets")
	errBehindProxy = errors.New("the server has failed, or a node behind it")
)

// Follow implements sinks.Follower. Each node may hold another value of a key.
func (s *Sink) Follow(ctx context.Context, leads []sinks.Lead) (failures []sinks.Failure, err error) {
	f, err := s.fleet(ctx)
	if err != nil {
		return nil, err
	}
	shares := make([][]int, len(f.nodes))
	for i, l := range leads {
		leads[i].Texts = nil
		switch {
		case l.Page > 0:
			failures = append(failures, sinks.Failure{Index: i, Err: errNoSets, Permanent: true})
		case !fit(l.Key):
			failures = append(failures, sinks.Failure{Index: i, Err: errUnfitKey, Permanent: true})
		default:
			f.share(shares, i, l.Key, "")
		}
	}
	insist := f.away() != nil
	var mu sync.Mutex
	var wg sync.WaitGroup
	for j, n := range f.nodes {
		wg.Go(func() {
			values := map[string]string{}
			failed := n.each(ctx, shares[j], keysPerGet, insist, func(c *conn, part []int) error { return c.get(leads, part, values) })
			mu.Lock()
			defer mu.Unlock()
			failures = append(failures, failed...)
			for _, i := range shares[j] {
				if value, ok := values[leads[i].Key]; ok && !slices.Contains(leads[i].Texts, value) {
					leads[i].Texts = append(leads[i].Texts, value)
				}
			}
		})
	}
	wg.Wait()
	return failures, errors.Join(ctx.Err(), f.away())
}

// get adds to values those of some leads that the node holds, each cut just past maxNameBytes.
func (c *conn) get(leads []sinks.Lead, part []int, values map[string]string) error {
	c.out = append(c.out[:0], "get"...)
	for _, i := range part {
		c.out = append(append(c.out, ' '), leads[i].Key...)
	}
	if err := c.send(append(c.out, "\r\n"...)); err != nil {
		return err
	}
	for {
		line, err := c.in.ReadString('\n')
		if err != nil || line == "END\r\n" {
			return err
		}
		if strings.HasPrefix(line, "SERVER_ERROR") {
			return errBehindProxy
		}
		words := strings.Split(strings.TrimSuffix(line, "\r\n"), " ")
		size, err := strconv.Atoi(words[len(words)-1])
		if len(words) != 4 || words[0] != "VALUE" || err != nil || size < 0 {
			return fmt.Errorf("unexpected reply %.12q", line)
		}
		value := make([]byte, min(size, maxNameBytes+1))
		if _, err := io.ReadFull(c.in, value); err != nil {
			return err
		}
		if _, err := c.in.Discard(size - len(value) + len("\r\n")); err != nil {
			return err
		}
		values[words[1]] = unpadded(string(value))
	}
}

// unpadded removes the spaces that decr leaves where a number has become shorter.
func unpadded(value string) string {
	if digits := strings.TrimRight(value, " "); digits != "" && strings.Trim(digits, "0123456789") == "" {
		return digits
	}
	return value
}
