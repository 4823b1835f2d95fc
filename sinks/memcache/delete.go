package memcache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sinks"
)

// window is how many deletes are sent before their replies are read. The
// replies must fit the socket's buffer, or both sides would wait to write.
const window = 2048

// delete removes the keys of batch at the indexes in share.
func (n *node) delete(ctx context.Context, batch []sinks.Delete, share []int, insist bool) sinks.Result {
	result := sinks.Result{Hits: map[string]int{}}
	failed := n.each(ctx, share, window, insist, func(c *conn, part []int) error {
		if n.meta.Load() && !slices.ContainsFunc(part, func(i int) bool { return batch[i].Op == sinks.OpBump }) {
			done, err := c.deleteQuietly(batch, part, result.Hits)
			if done || err != nil {
				return err
			}
		}
		return n.pipeline(c, batch, part, &result)
	})
	result.Failures = append(result.Failures, failed...)
	return result
}

// deleteQuietly uses md, which answers for a miss and for an error but not for a hit. An mn after
// the keys of each rule tells whose misses they were. An error names no key, so then nothing is done.
func (c *conn) deleteQuietly(batch []sinks.Delete, part []int, hits map[string]int) (done bool, err error) {
	type run struct {
		rule string
		hits int
	}
	var runs []run
	c.out = c.out[:0]
	for from, to := 0, 0; from < len(part); from = to {
		rule := batch[part[from]].Rule
		for ; to < len(part) && batch[part[to]].Rule == rule; to++ {
			c.out = append(append(append(c.out, "md "...), batch[part[to]].Key...), " q\r\n"...)
		}
		c.out = append(c.out, "mn\r\n"...)
		runs = append(runs, run{rule, to - from})
	}
	if err := c.send(c.out); err != nil {
		return false, err
	}
	done = true
	for i := 0; i < len(runs); {
		line, err := c.in.ReadSlice('\n')
		switch {
		case err != nil:
			return false, err
		case string(line) == "NF\r\n":
			runs[i].hits--
		case string(line) == "MN\r\n":
			i++
		default:
			done = false
		}
	}
	if done {
		for _, r := range runs {
			hits[r.rule] += r.hits
		}
	}
	return done, nil
}

var errNoCounter = errors.New("the key holds no counter")

// pipeline uses the classic commands, which every server and proxy knows, and answers one by one.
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
