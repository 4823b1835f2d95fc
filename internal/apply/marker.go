package apply

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/sinks"
)

// A marker is stored in every node each second, for each partition. It travels with the node's data through
// a failover or a snapshot, and so tells which deletes that data has seen.
type marker struct {
	Version int `json:"v"`
	// Done is the partition's queue.Progress.Done at the time At.
	Done int64     `json:"done"`
	At   time.Time `json:"at"`
}

func (m marker) String() string {
	text, _ := json.Marshal(marker{1, m.Done, m.At.UTC()}) // cannot fail
	return string(text)
}

func parseMarker(text string) (m marker, ok bool) {
	return m, json.Unmarshal([]byte(text), &m) == nil && m.Version == 1
}

// markerOf returns the marker of some name that a node holds. Of shards that disagree it returns the oldest, or none if any has none.
func markerOf(node sinks.Node, name string) (oldest marker, ok bool) {
	values := node.Uneven[name]
	if len(values) == 0 {
		return parseMarker(node.Markers[name])
	}
	for i, value := range values {
		m, ok := parseMarker(value)
		if !ok {
			return marker{}, false
		}
		if i == 0 || m.At.Before(oldest.At) {
			oldest = m
		}
	}
	return oldest, true
}

// maxDigests keeps progress within the 4 KiB that Kafka stores beside an offset.
const maxDigests = 400

// nodes is what a track knows of the servers of its cache.
type nodes struct {
	// marker is the name of the track's.
	marker string
	// digests are those of the processes that have all the track's finished deletes. They outlive the worker.
	digests []string
	// seen is nil until the track has been compared with the cache. Resumed is its Done before that.
	seen    map[string]seen
	resumed int64
}

// seen is a node as of the last probe that it answered.
type seen struct {
	digest string
	link   int
	// marked is the Done of the last marker that it took.
	marked int64
	// uneven says that its shards disagreed on that marker, which has been made up for.
	uneven bool
}

func newNodes(saved queue.Progress) nodes {
	n := nodes{marker: saved.Marker, digests: saved.Nodes, resumed: saved.Done}
	if n.marker == "" {
		n.marker = sinks.OwnPrefix + strings.ToLower(rand.Text()[:12])
	}
	return n
}

func digestOf(identity string) string {
	sum := sha256.Sum256([]byte(identity))
	return base64.RawURLEncoding.EncodeToString(sum[:])[:6]
}

func (n nodes) knows(node sinks.Node) bool {
	return slices.Contains(n.digests, digestOf(node.Process)) || slices.Contains(n.digests, digestOf(node.Name))
}

// unchanged reports whether a node still has the data from which the track's finished deletes were made.
func (n nodes) unchanged(node sinks.Node) bool {
	if len(node.Uneven[n.marker]) > 0 && !n.seen[node.Name].uneven {
		return false
	}
	m, marked := markerOf(node, n.marker)
	if last, ok := n.seen[node.Name]; ok {
		sameServer := last.digest == identityOf(node) && (node.Process != "" || last.link == node.Link)
		return sameServer && (!marked || m.Done >= last.marked)
	}
	switch {
	case !n.knows(node):
		return false
	case node.Process != "" || node.Markers == nil:
		return true
	}
	return marked && m.Done >= n.resumed
}

func identityOf(node sinks.Node) string {
	if node.Process == "" {
		return digestOf(node.Name)
	}
	return digestOf(node.Process)
}

// replacesNone reports whether every known process is still among some nodes.
func (n nodes) replacesNone(all []sinks.Node) bool {
	return !slices.ContainsFunc(n.digests, func(digest string) bool {
		return !slices.ContainsFunc(all, func(node sinks.Node) bool { return identityOf(node) == digest })
	})
}

// note remembers the nodes that have been made up for. One that did not answer stays as it was, and one that has left is forgotten.
func (n *nodes) note(all []sinks.Node) {
	now := map[string]seen{}
	var digests []string
	for _, node := range all {
		last, known := n.seen[node.Name]
		if node.Err == nil {
			if !n.unchanged(node) {
				last.marked = 0
			}
			last.digest, last.link, known = identityOf(node), node.Link, true
			last.uneven = len(node.Uneven[n.marker]) > 0
		}
		if !known {
			digests = append(digests, n.digests...) // it may be any of them
			continue
		}
		now[node.Name] = last
		// The next worker could not recognise a server that has neither a process nor a marker yet.
		if unmarked := node.Process == "" && node.Markers != nil && node.Markers[n.marker] == ""; !unmarked || len(n.digests) > 0 {
			digests = append(digests, last.digest)
		}
	}
	slices.Sort(digests)
	digests = slices.Compact(digests)
	n.seen, n.digests = now, digests[:min(len(digests), maxDigests)]
}
