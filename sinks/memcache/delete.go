package memcache

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/invalidator/invalidator/sinks"
)

// window is how many deletes are sent before their replies are read. The
// replies must fit the socket's buffer, or both sides would wait to write.
const window = 2048

// delete removes the keys of batch at the indexes in share.
func (n *node) delete(ctx context.Context, batch []sinks.Delete, share []int, insist bool) sinks.Result {
	result := sinks.Result{Hits: map[string]int{}}
	share, result.Failures = n.refuseUnfit(ctx, batch, share, insist)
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

// refuseUnfit takes the keys that cannot be sent as text out of a share, unless the node knows the meta commands, which can carry them.
func (n *node) refuseUnfit(ctx context.Context, batch []sinks.Delete, share []int, insist bool) (left []int, failures []sinks.Failure) {
	unfit := func(i int) bool { return !fit(batch[i].Key) }
	if !slices.ContainsFunc(share, unfit) {
		return share, nil
	}
	if !n.probed.Load() && (insist || n.failure() == nil) {
		n.probe(ctx, nil)
	}
	if n.meta.Load() {
		return share, nil
	}
	away := n.failure()
	for _, i := range share {
		if unfit(i) {
			failures = append(failures, sinks.Failure{Index: i, Node: n.name, Err: cmp.Or(away, errUnfitKey), Permanent: away == nil})
		}
	}
	return slices.DeleteFunc(share, unfit), failures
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
			c.out = append(c.out, "md "...)
			c.out = appendMetaKey(c.out, batch[part[to]].Key)
			c.out = append(c.out, " q\r\n"...)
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

// appendMetaKey appends a key for a meta command, in base64 and with the flag for that if it cannot be text.
func appendMetaKey(out []byte, key string) []byte {
	if fit(key) {
		return append(out, key...)
	}
	return append(base64.StdEncoding.AppendEncode(out, []byte(key)), " b"...)
}

// expiry returns a TTL as the server wants it. It takes more than 30 days for a point in time.
func expiry(seconds int) int64 {
	if seconds > 30*24*60*60 {
		return min(time.Now().Unix()+int64(seconds), math.MaxInt32)
	}
	return int64(seconds)
}

// appendCommands uses the classic commands, which every server and proxy knows, for a key that can be text.
func appendCommands(out []byte, d sinks.Delete) []byte {
	switch seconds := d.Creates(); {
	case !fit(d.Key) && d.Op == sinks.OpKey:
		return append(appendMetaKey(append(out, "md "...), d.Key), "\r\n"...)
	case !fit(d.Key) && seconds > 0:
		return fmt.Appendf(appendMetaKey(append(out, "ma "...), d.Key), " N%d J%d\r\n", expiry(seconds), sinks.NewCounter())
	case !fit(d.Key):
		return append(appendMetaKey(append(out, "ma "...), d.Key), "\r\n"...)
	case d.Op == sinks.OpKey:
		return append(append(append(out, "delete "...), d.Key...), "\r\n"...)
	case seconds > 0: // the counter is raised afterwards in any case, since the application may have made it first
		value := strconv.FormatInt(sinks.NewCounter(), 10)
		out = fmt.Appendf(out, "add %s 0 %d %d\r\n%s\r\n", d.Key, expiry(seconds), len(value), value)
	}
	return append(append(append(out, "incr "...), d.Key...), " 1\r\n"...)
}

// readReply returns the line that tells how the commands for one delete went.
func (c *conn) readReply(d sinks.Delete) ([]byte, error) {
	line, err := c.in.ReadSlice('\n')
	if err != nil || d.Creates() == 0 || !fit(d.Key) {
		return line, err
	}
	added := bytes.Clone(line)
	line, err = c.in.ReadSlice('\n')
	if string(added) != "STORED\r\n" && string(added) != "NOT_STORED\r\n" {
		return added, err
	}
	return line, err
}

// pipeline has each delete answered by itself.
func (n *node) pipeline(c *conn, batch []sinks.Delete, part []int, result *sinks.Result) error {
	c.out = c.out[:0]
	for _, i := range part {
		c.out = appendCommands(c.out, batch[i])
	}
	if err := c.send(c.out); err != nil {
		return err
	}
	var refused []sinks.Failure
	for _, i := range part {
		line, err := c.readReply(batch[i])
		switch {
		case err != nil:
			return err
		case string(line) == "NOT_FOUND\r\n", string(line) == "NF\r\n":
		case string(line) == "DELETED\r\n", string(line) == "HD\r\n", batch[i].Op == sinks.OpBump && '0' <= line[0] && line[0] <= '9':
			result.Hits[batch[i].Rule]++
		case strings.HasPrefix(string(line), "CLIENT_ERROR cannot increment"):
			refused = append(refused, sinks.Failure{Index: i, Node: n.name, Err: errNoCounter, Permanent: true})
		case strings.HasPrefix(string(line), "CLIENT_ERROR") && !fit(batch[i].Key):
			refused = append(refused, sinks.Failure{Index: i, Node: n.name, Err: errUnfitKey, Permanent: true})
		case strings.HasPrefix(string(line), "SERVER_ERROR"): // such as a node behind a proxy
			refused = append(refused, sinks.Failure{Index: i, Node: n.name, Err: errors.New(strings.TrimSpace(string(line)))})
		default:
			return fmt.Errorf("unexpected reply %.80q", line)
		}
	}
	result.Failures = append(result.Failures, refused...)
	return nil
}
