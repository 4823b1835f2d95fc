package http

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
)

const (
	// maxTagBytes keeps a header under the 8 KB that Varnish and nginx take.
	maxTagBytes = 7000
	// longestBacklog is how long the requests that wait may take, before the purge stands for them.
	longestBacklog = time.Minute
)

// A key is a path or a tag, and the places in the batch that ask for it.
type key struct {
	text    string
	indexes []int
}

// A request is one to make, and the keys that it stands for.
type request struct {
	Request
	keys []*key
	// tagged says that the keys go in a header, and purge that the request is the one for all keys.
	tagged, purge bool
}

func (r request) tags() string {
	if !r.tagged {
		return ""
	}
	texts := make([]string, len(r.keys))
	for i, k := range r.keys {
		texts[i] = k.text
	}
	return strings.Join(texts, " ")
}

// A delivery takes one batch to one endpoint.
type delivery struct {
	endpoint *endpoint
	opts     *Options
	// others says that the batch has more endpoints, which a slow one would hold up.
	others bool

	mu sync.Mutex
	// done counts the requests that were answered for good, and outage is why others were not.
	done     int
	outage   error
	failures []sinks.Failure
}

func (d *delivery) run(ctx context.Context, batch []sinks.Delete) {
	var sending errgroup.Group
	sending.SetLimit(inFlight)
	for _, r := range d.plan(batch) {
		if _, outage := d.endpoint.state(); outage != nil { // one request finds out whether it is back
			d.send(ctx, r)
			continue
		}
		sending.Go(func() error {
			d.send(ctx, r)
			return nil
		})
	}
	_ = sending.Wait() // the results are in d
}

// plan returns the requests for a batch, with one for all that are equal.
func (d *delivery) plan(batch []sinks.Delete) (requests []request) {
	keys, everything := d.keysOf(batch)
	if d.opts.KeyHeader != "" {
		requests = d.byTags(keys)
	} else {
		for _, k := range keys {
			requests = append(requests, request{Request: Request{d.opts.Method, k.text}, keys: []*key{k}})
		}
	}
	backlog := float64(len(requests)) / float64(d.endpoint.pace.Limit())
	if backlog > longestBacklog.Seconds() && d.opts.Purge.Method != "" {
		return []request{{Request: d.opts.Purge, keys: append(keys, everything), purge: true}}
	}
	if len(everything.indexes) > 0 {
		requests = append(requests, request{Request: d.opts.Purge, keys: []*key{everything}, purge: true})
	}
	return requests
}

// keysOf returns those that can be sent, and the deletes that ask for the purge. It fails the rest.
func (d *delivery) keysOf(batch []sinks.Delete) (keys []*key, everything *key) {
	everything = &key{}
	byText := map[string]*key{}
	for i, each := range batch {
		switch {
		case each.Node != "" && each.Node != d.endpoint.name:
		case each.Op == sinks.OpPattern && each.Key == sinks.Everything && d.opts.Purge.Method != "":
			everything.indexes = append(everything.indexes, i)
		case each.Op != sinks.OpKey:
			d.fail(errors.New("a request can stand for a plain key, or with the setting purge for all"), true, &key{indexes: []int{i}})
		case byText[each.Key] == nil:
			byText[each.Key] = &key{each.Key, []int{i}}
			keys = append(keys, byText[each.Key])
		default:
			byText[each.Key].indexes = append(byText[each.Key].indexes, i)
		}
	}
	check := checkPath
	if d.opts.KeyHeader != "" {
		check = checkTag
	}
	return slices.DeleteFunc(keys, func(k *key) bool {
		err := check(k.text)
		if err != nil {
			d.fail(err, true, k)
		}
		return err != nil
	}), everything
}

func isBlank(r rune) bool { return r <= ' ' || r == 0x7f }

func checkTag(tag string) error {
	if tag == "" || strings.ContainsFunc(tag, isBlank) || strings.Contains(tag, ",") {
		return errors.New("a tag is empty, or has a space, a comma or a control character; encode its value in the rule and in the application")
	}
	return nil
}

// checkPath refuses what a server would take for another path. No page can be asked for under such a key.
func checkPath(path string) error {
	segments, _, _ := strings.Cut(strings.ReplaceAll(strings.ToLower(path), "%2e", "."), "?")
	leaves := slices.ContainsFunc(strings.Split(segments, "/"), func(s string) bool { return s == "." || s == ".." })
	if leaves || !strings.HasPrefix(path, "/") || strings.ContainsFunc(path, isBlank) || strings.Contains(path, "#") {
		return fmt.Errorf("%w: it is no plain path", sinks.ErrUnfitKey)
	}
	return nil
}

func (d *delivery) byTags(keys []*key) (requests []request) {
	bytes := 0
	for _, k := range keys {
		bytes += len(k.text) + 1
		if len(requests) == 0 || bytes > maxTagBytes {
			requests = append(requests, request{Request: Request{Method: d.opts.Method}, tagged: true})
			bytes = len(k.text) + 1
		}
		last := &requests[len(requests)-1]
		last.keys = append(last.keys, k)
	}
	return requests
}

// send makes a request in its turn, and notes what came of it.
func (d *delivery) send(ctx context.Context, r request) {
	if err := d.awaitTurn(ctx); err != nil {
		d.fail(err, false, r.keys...)
		return
	}
	began := time.Now()
	answer, err := d.endpoint.send(ctx, r, d.opts.KeyHeader)
	if ctx.Err() != nil {
		d.fail(ctx.Err(), false, r.keys...)
		return
	}
	outcome, err := judge(r, answer, err)
	if outcome == away {
		pause := answer.retryAfter
		if d.others {
			pause = max(pause, 3*time.Since(began))
		}
		d.fail(d.endpoint.fail(err, pause), false, r.keys...)
		return
	}
	d.endpoint.answered()
	if half := len(r.keys) / 2; outcome == refused && half > 0 {
		d.send(ctx, request{Request: r.Request, keys: r.keys[:half], tagged: true})
		d.send(ctx, request{Request: r.Request, keys: r.keys[half:], tagged: true})
		return
	}
	if outcome == refused {
		d.fail(err, true, r.keys...)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.done++
}

// awaitTurn fails once the endpoint has had an outage during this delivery, or is still paused after one.
func (d *delivery) awaitTurn(ctx context.Context) error {
	outage := func() error {
		if paused, outage := d.endpoint.state(); paused {
			return outage
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.outage
	}
	if err := outage(); err != nil {
		return err
	}
	if err := wait.For(ctx, d.endpoint.pace.Reserve().Delay()); err != nil {
		return err
	}
	return outage()
}

func (d *delivery) fail(err error, permanent bool, keys ...*key) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !permanent {
		d.outage = cmp.Or(d.outage, err)
	}
	for _, k := range keys {
		for _, i := range k.indexes {
			d.failures = append(d.failures, sinks.Failure{Index: i, Node: d.endpoint.name, Err: err, Permanent: permanent})
		}
	}
}

// An outcome is what a reply means.
type outcome int

const (
	done outcome = iota
	// refused concerns only the keys of the request.
	refused
	// away concerns every request, until the server is back or an operator has acted.
	away
)

// judge says what the reply to a request means, and why if that is not done.
func judge(r request, answer reply, failure error) (outcome, error) {
	if failure != nil {
		return away, failure
	}
	said := fmt.Sprintf("%s was answered with %d %s", r.Method, answer.status, http.StatusText(answer.status))
	wrongForAll := []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusMethodNotAllowed, http.StatusGone}
	switch status := answer.status; {
	case status/100 == 2, status == http.StatusNotFound && r.Method == "PURGE": // which is how nginx tells of a miss
		return done, nil
	case status >= 500, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout:
		return away, errors.New(said)
	case status < 400, slices.Contains(wrongForAll, status), r.purge:
		return away, errors.New(said + "; mend the cache's addresses, method or headers, or what the server allows")
	}
	return refused, errors.New(said)
}
