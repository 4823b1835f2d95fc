package sinks

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
)

// A Listing says which keys a scan passes.
type Listing struct {
	// Prefix starts each of them.
	Prefix string
	// Nodes, unless it is nil, names the only nodes to scan.
	Nodes []string
	// Details asks for all of each Entry.
	Details bool
}

// Covers reports whether a node is to be scanned.
func (l Listing) Covers(node string) bool { return l.Nodes == nil || slices.Contains(l.Nodes, node) }

// An Entry is a key found by a scan.
type Entry struct {
	Key   string
	Node  string
	Bytes int64
	// TTL is negative if the key does not expire.
	TTL time.Duration
	// Idle is the time since the last use, or negative if the server does not tell.
	Idle time.Duration
}

// ErrChanged marks a node that was replaced during a scan, or that gave or took keys.
// The scan may have missed some, and another may succeed.
var ErrChanged = errors.New("the node changed during the scan or its deletes")

// NodeErrors say, by node, why a scan may have missed some of its keys. The scan of every other node was whole.
// A node that was not asked for is among them if it has taken keys from one that was.
type NodeErrors map[string]error

func (e NodeErrors) Error() string {
	var lines []string
	for _, err := range e.Unwrap() {
		lines = append(lines, err.Error())
	}
	return strings.Join(lines, "\n")
}

// Unwrap lists them in the order of their nodes.
func (e NodeErrors) Unwrap() (all []error) {
	for _, node := range slices.Sorted(maps.Keys(e)) {
		all = append(all, e[node])
	}
	return all
}

// Err returns nil if there are none.
func (e NodeErrors) Err() error {
	if len(e) == 0 {
		return nil
	}
	return e
}
