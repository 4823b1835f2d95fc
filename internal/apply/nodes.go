package apply

import (
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/sinks"
)

// maxDigests keeps progress within the 4 KiB that Kafka stores beside an offset.
const maxDigests = 400

// knownNodes is what a partition knows of the servers of its cache. It tells whether one of them may have lost deletes.
type knownNodes struct {
	// marker is the key of the partition's marker.
	marker string
	// digests identify the servers that have all the partition's finished deletes. They are saved for the next worker.
	digests []string
	// lastSeen has each node by its name. It is nil until this worker has probed the cache.
	lastSeen map[string]sighting
	// resumedAt is the progress that the previous worker saved.
	resumedAt int64
}

// A sighting is a node as of the last probe that it answered.
type sighting struct {
	digest string
	// link is its sinks.Node.Link, which changes when its connection is lost.
	link int
	// taken is the last marker that it took from this worker.
	taken marker
	// uneven says that its shards disagreed on that marker, which has been made up for.
	uneven bool
	// featureless says that the next worker could not recognise it yet, since it has no process to show and no marker so far.
	featureless bool
}

func newKnownNodes(saved queue.Progress) knownNodes {
	n := knownNodes{marker: saved.Marker, digests: saved.Nodes, resumedAt: saved.Done}
	if n.marker == "" {
		n.marker = newMarkerName()
	}
	return n
}

func digestOf(identity string) string {
	sum := sha256.Sum256([]byte(identity))
	return base64.RawURLEncoding.EncodeToString(sum[:])[:6]
}

// digestOfNode identifies a server by its process or, if it does not tell that, by its address.
func digestOfNode(node sinks.Node) string {
	if node.Process == "" {
		return digestOf(node.Name)
	}
	return digestOf(node.Process)
}

// isEmpty reports whether no worker has ever seen the cache.
func (n *knownNodes) isEmpty() bool { return len(n.digests) == 0 && len(n.lastSeen) == 0 }

// unchanged reports whether a node still has the data from which the partition's finished deletes were made.
func (n *knownNodes) unchanged(node sinks.Node) bool {
	last, seen := n.lastSeen[node.Name]
	if n.isUneven(node) && !last.uneven {
		return false
	}
	if seen {
		return n.unchangedSince(last, node)
	}
	return n.unchangedSinceLastWorker(node)
}

// isUneven reports whether the shards behind a node disagree on the marker.
func (n *knownNodes) isUneven(node sinks.Node) bool { return len(node.Uneven[n.marker]) > 0 }

func (n *knownNodes) unchangedSince(last sighting, node sinks.Node) bool {
	if last.digest != digestOfNode(node) {
		return false
	}
	// Of a server that does not tell its process, only an unbroken connection shows that it is the same.
	if node.Process == "" && last.link != node.Link {
		return false
	}
	m, marked := markerOf(node, n.marker)
	return !marked || !m.precedes(last.taken)
}

// unchangedSinceLastWorker judges a node that this worker sees for the first time:
//   - One that the last worker did not know has changed.
//   - One with the same process has not.
//   - One that shows neither a process nor markers is left to doubtUntraceable.
//   - Any other must hold a marker that is as new as the saved progress.
func (n *knownNodes) unchangedSinceLastWorker(node sinks.Node) bool {
	known := slices.Contains(n.digests, digestOf(node.Process)) || slices.Contains(n.digests, digestOf(node.Name))
	if !known {
		return false
	}
	if node.Process != "" || node.Markers == nil {
		return true
	}
	m, marked := markerOf(node, n.marker)
	return marked && m.Done >= n.resumedAt
}

// unwatched reports whether a node that seems unchanged may still have gone back to the time of its marker.
// That is so at the first sight of one that does not tell its process, unless the connection to it is older than the marker.
func (n *knownNodes) unwatched(node sinks.Node, connected time.Time) bool {
	if _, seen := n.lastSeen[node.Name]; seen || node.Process != "" {
		return false
	}
	m, marked := markerOf(node, n.marker)
	return marked && m.At.Before(connected)
}

// areAllAmong reports whether every known server is among some nodes, so that none of those has replaced one.
func (n *knownNodes) areAllAmong(all []sinks.Node) bool {
	for _, digest := range n.digests {
		if !slices.ContainsFunc(all, func(node sinks.Node) bool { return digestOfNode(node) == digest }) {
			return false
		}
	}
	return true
}

// remember takes the nodes of a probe, once all that they lacked has been scheduled.
// One that did not answer stays as it was, and one that has left is forgotten.
func (n *knownNodes) remember(all []sinks.Node) {
	sightings := map[string]sighting{}
	var digests []string
	for _, node := range all {
		last, seen := n.lastSeen[node.Name]
		switch {
		case node.Err == nil:
			last = n.sight(node)
		case !seen:
			digests = append(digests, n.digests...) // it may be any of them
			continue
		}
		sightings[node.Name] = last
		if len(n.digests) > 0 || !last.featureless {
			digests = append(digests, last.digest)
		}
	}
	slices.Sort(digests)
	digests = slices.Compact(digests)
	n.digests = digests[:min(len(digests), maxDigests)]
	n.lastSeen = sightings
}

func (n *knownNodes) sight(node sinks.Node) sighting {
	s := sighting{digest: digestOfNode(node), link: node.Link, uneven: n.isUneven(node)}
	s.featureless = node.Process == "" && node.Markers != nil && node.Markers[n.marker] == ""
	if n.unchanged(node) {
		s.taken = n.lastSeen[node.Name].taken
	}
	return s
}

// noteMarked records that a node has taken a marker.
func (n *knownNodes) noteMarked(node string, m marker) {
	if last, seen := n.lastSeen[node]; seen {
		last.taken = m
		n.lastSeen[node] = last
	}
}
