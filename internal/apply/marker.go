package apply

import (
	"crypto/rand"
	"encoding/json"
	"strings"
	"time"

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

const markerVersion = 1

// newMarkerName returns a key that no other partition or deployment uses.
func newMarkerName() string { return sinks.OwnPrefix + strings.ToLower(rand.Text()[:12]) }

func (m marker) String() string {
	text, _ := json.Marshal(marker{markerVersion, m.Done, m.At.UTC()}) // cannot fail
	return string(text)
}

// precedes reports whether a marker was made before another, and shows fewer deletes. One that was made
// later and shows fewer is from a second worker, such as one that froze and still believes that it has the partition.
func (m marker) precedes(other marker) bool {
	return m.Done < other.Done && !m.At.After(other.At)
}

func parseMarker(text string) (m marker, ok bool) {
	err := json.Unmarshal([]byte(text), &m)
	return m, err == nil && m.Version == markerVersion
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
