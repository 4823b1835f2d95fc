// Package sinks defines what every cache takes: a batch of deletes in, a result
// for each key and node out. It knows nothing of rows, queues or retries.
package sinks

import (
	"context"
	"errors"
	"iter"
	"strconv"
	"time"
)

// An Op says what a Delete removes.
type Op uint8

// The operations.
const (
	OpKey     Op = iota // the key
	OpField             // one field of the hash at the key
	OpPattern           // every key that fits a glob; done by scanning, not by a Sink
	OpMembers           // each member of the set at the key, with Field before it; done through a Follower
	OpBump              // what the counter at the key names, by adding one to it; see Delete.Creates

	// OpCached is added to another Op if Key and Field still lack values that lie in
	// the cache. keymap.Complete puts them in.
	OpCached Op = 8
)

// Base returns o without OpCached.
func (o Op) Base() Op { return o &^ OpCached }

// A Delete removes one thing from a cache. It is always safe to repeat.
type Delete struct {
	Op    Op
	Key   string
	Field string
	// Rule names where it came from.
	Rule string
	// Node, if set, is the only node that still needs it.
	Node string
}

// Creates returns the TTL in seconds with which a bump makes a counter that is missing, or 0 if it leaves that so. Field holds it.
func (d Delete) Creates() (seconds int) {
	if d.Op == OpBump {
		seconds, _ = strconv.Atoi(d.Field)
	}
	return max(seconds, 0)
}

// RunsOfRules yields the bounds of each run of deletes that have the same rule.
func RunsOfRules(batch []Delete) iter.Seq2[int, int] {
	return func(yield func(from, to int) bool) {
		for from := 0; from < len(batch); {
			to := from + 1
			for to < len(batch) && batch[to].Rule == batch[from].Rule {
				to++
			}
			if !yield(from, to) {
				return
			}
			from = to
		}
	}
}

// NewCounter returns a value that no counter has had: one that began so, or at a time in coarser units, has not grown as fast as the clock.
func NewCounter() int64 { return time.Now().UnixMicro() }

// A Deleter deletes batches.
type Deleter interface {
	// Delete tries each of the batch once, within a few seconds. An error means
	// that the cache as a whole is away or refuses the login: nothing counts as
	// tried, and the caller should wait. Calls may overlap.
	Delete(ctx context.Context, batch []Delete) (Result, error)
}

// A Result is how a batch went. What is not among Failures is gone.
type Result struct {
	// Hits counts, by rule, what was in the cache.
	Hits     map[string]int
	Failures []Failure
}

// A Failure is one delete that one node did not do.
type Failure struct {
	// Index is the place of the delete in its batch.
	Index int
	Node  string
	Err   error
	// Permanent says that trying again cannot help.
	Permanent bool
	// Outage says that the whole cache went away in the middle of the batch. Trying again then spends no retry.
	Outage bool
}

// A Sink is one cache. Its methods may be called concurrently.
type Sink interface {
	Deleter

	// Nodes returns those that hold today what a named node held: as a rule that node, or none if its keys
	// have left with it. With no name it returns all.
	Nodes(ctx context.Context, named string) ([]string, error)

	// Scan calls page with the keys of a listing, and ends at once if that fails. It goes on past
	// a node that fails, and then returns NodeErrors. Nil means that the scan was whole.
	Scan(ctx context.Context, of Listing, page func([]Entry) error) error

	// Read returns the copies of the keys that exist, wherever they lie.
	Read(ctx context.Context, keys []string) ([]Item, error)

	// Probe asks each node, on a new connection, how it is and what it holds under the names of some
	// markers. If that connection leads to another server than the last did, Delete follows it there.
	// A node that failed is skipped by Delete until Probe finds it well, so call it about once a second.
	Probe(ctx context.Context, markers []string) Health

	// Mark stores markers, by name, in the very servers that the last Probe found well, and returns the
	// names of the nodes that took them. Calls of Probe and Mark must not overlap.
	Mark(ctx context.Context, markers map[string]string) []string

	Close() error
}

// OwnPrefix starts the keys that the worker itself stores. A scan leaves them out.
const OwnPrefix = "invalidator:"

// MarkerLife is the TTL of a marker, so that a worker which is gone for good leaves nothing behind.
const MarkerLife = 7 * 24 * time.Hour

// ErrUnfitKey is the permanent failure of a key that the cache cannot hold, and so cannot hold stale.
var ErrUnfitKey = errors.New("the cache cannot hold the key")

// A Replicated Sink has nodes in whose place a replica may step, with keys that had been deleted.
type Replicated interface {
	// Process returns the Node.Process of a node that takes deletes. Unlike Probe, it may be called at any time.
	Process(ctx context.Context, node string) (string, error)
}

// A Sharder is a Sink whose Delete finds the node of each key itself, whichever node a delete names.
type Sharder interface {
	// Share returns a function that tells the keys which a named node may have held from those of the other nodes.
	Share(ctx context.Context, node string) (holds func(key string) bool, err error)
}

// A Paced Sink keeps to a rate, so its Delete can take a minute. It wants all the deletes that wait in one batch, to do them in fewer requests.
type Paced interface {
	// SetShare says what part of the rate is this worker's.
	SetShare(share float64)
}

// An Item is one copy of a cached value.
type Item struct {
	Key  string
	Node string
	// Value is set for a string, and Fields for a hash.
	Value  []byte
	Fields map[string]string
	// Lasting says that it is no string, and is known to have no TTL.
	Lasting bool
	// Misplaced says that Delete would not look for the key on this node.
	Misplaced bool
}

// Health is what a probe found.
type Health struct {
	Nodes []Node
	// Doubts are reported by every probe.
	Doubts []Doubt
}

// A Doubt is a way in which a node could lose deletes unnoticed.
type Doubt struct {
	What, Remedy string
}

// A Node is one server of a cache.
type Node struct {
	Name string
	// Err is nil if it answers. Only then is the rest set.
	Err error

	// Process changes whenever other data may have taken the place of the server's. It is empty if the server does not tell.
	Process string
	// Link changes whenever the connection of a probe was lost, or the next led elsewhere.
	Link int
	// Markers are those that it holds, by name. The map is nil if it may not be given any.
	Markers map[string]string

	// Uneven holds the markers on which its shards disagree, with each value that they have. An empty one is that of a shard
	// which has none. Markers lacks these.
	Uneven map[string][]string
	// Keys is about how many it holds, if it tells.
	Keys int
	// Empty says that it is known to hold no key but the worker's own.
	Empty bool
	// StartedEmpty is when it did, if all its keys are known to have been stored since.
	StartedEmpty time.Time
	// Migrated says that, unless it replaces another node, it has its keys from the others.
	Migrated bool
}
