// Package status keeps what a worker knows about itself and its deployment, and in
// verdict.go decides what is wrong. The page, the metrics and the command status are
// views of that. It holds no row values.
package status

import (
	"errors"
	"time"

	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/sources"
)

// Status is the body of /status. Counts start at 0 with the process.
type Status struct {
	Name    string    `json:"name"`
	Version string    `json:"version"`
	Queue   string    `json:"queue"`
	Role    string    `json:"role"`
	Now     time.Time `json:"now"`
	// Worker tells this worker from every other, and from itself before a restart.
	Worker string `json:"replica"`
	// Problems are those of the whole deployment, and Workers all that run, this one first.
	Problems []Problem `json:"problems"`
	Workers  []Report  `json:"replicas"`
	// Cleared are the problems that have ended of late, the newest first.
	Cleared []Problem `json:"cleared"`
	// Backlogs counts the queued records of every cache, whether this worker applies it or not.
	Backlogs map[string]int64 `json:"backlogs"`
	// ConfigDigest tells the configuration that runs, and ConfigError why the files
	// were not taken when they were last read again.
	ConfigDigest string `json:"config_digest"`
	ConfigError  string `json:"config_error,omitempty"`
	// ConfigFlag is what a command needs to find that configuration, as a shell takes it.
	ConfigFlag string `json:"config_flag,omitempty"`

	Sources     []Source `json:"sources"`
	Caches      []Cache  `json:"caches"`
	Rules       []Rule   `json:"rules"`
	DeadLetters []Letter `json:"dead_letters"`
	// Healed are the latest gaps that resolved themselves, the newest first.
	Healed []state.Healed `json:"healed"`
	// QueueError is why the dead letters could not be read, or stored, just now.
	QueueError string `json:"queue_error,omitempty"`
	// Latency has a sample for each recent second in which something was deleted.
	Latency []Sample `json:"latency"`
}

// ErrStopped is the answer of a worker that has stopped before it could give another.
var ErrStopped = errors.New("the worker has stopped, or has read its configuration again; ask once more")

// A State is what a worker does about a source.
type State string

// The states of a source.
const (
	Starting   State = "starting"
	Standby    State = "standby"    // another worker captures
	Connecting State = "connecting" // this one should, but the database does not answer
	Streaming  State = "streaming"
)

// A Source is one database.
type Source struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	State State  `json:"state"`
	// Proven says that this worker has read from the database since it started.
	Proven bool `json:"proven,omitempty"`
	// Position is the saved one, as `replay --from` takes it.
	Position   string  `json:"position"`
	LagSeconds float64 `json:"lag_seconds"`
	Changes    int64   `json:"changes"`
	Error      string  `json:"error,omitempty"`
	// Problems are what keeps rules from seeing their changes.
	Problems []string `json:"problems,omitempty"`
	// RulesBehind are yet to be applied to a stretch of the log that was read without them.
	RulesBehind []string `json:"rules_behind,omitempty"`
	// Unsaved is why the checkpoint cannot be saved.
	Unsaved string `json:"unsaved,omitempty"`
	// LookupSeconds is, by rule, how long a lookup has had no answer, and ReplicaSeconds
	// how long deletes have waited for read replicas.
	LookupSeconds  map[string]float64 `json:"lookup_seconds,omitempty"`
	ReplicaSeconds float64            `json:"replica_seconds,omitempty"`
	Retention      *Retention         `json:"retention,omitempty"`

	asOf     time.Time
	caughtUp bool
	// savedAsOf is the time of the last checkpoint that was saved.
	savedAsOf time.Time
}

func (s *Source) captures() bool { return s.State == Streaming || s.State == Connecting }

// Retention is a sources.Retention, and the time of the checkpoint that it is about.
type Retention struct {
	Seconds float64 `json:"seconds"`
	Trimmed bool    `json:"trimmed,omitempty"`
	Lost    string  `json:"lost,omitempty"`
	// HeldBytes is nil unless the server keeps its log for the worker.
	HeldBytes *int64    `json:"held_bytes,omitempty"`
	Of        time.Time `json:"of"`
}

// A Cache is one cache.
type Cache struct {
	Name      string `json:"name"`
	Type      string `json:"type"`
	Consuming bool   `json:"consuming"`
	Backlog   int64  `json:"backlog"`
	// WaitingSeconds is how long deletes have been held up by an outage.
	WaitingSeconds float64 `json:"waiting_seconds"`
	// Error is what the cache answered to the deletes that wait.
	Error string `json:"error,omitempty"`
	// Purge is the one that runs, if any does.
	Purge *Purge `json:"purge,omitempty"`
	// Formerly are earlier names of the cache, whose deletes it takes too.
	Formerly []string `json:"formerly,omitempty"`
	Retries  int64    `json:"retries"`
	Buried   int64    `json:"buried"`
	Nodes    []Node   `json:"nodes"`
	Coverage Coverage `json:"coverage,omitzero"`
	// Unlisted says that it cannot tell what it holds or how it is. Unprobed says that it could, and has not been heard yet.
	Unlisted bool `json:"unlisted,omitempty"`
	Unprobed bool `json:"unprobed,omitempty"`
	// Unreached is why the cache keeps a new worker from being ready.
	Unreached string `json:"unreached,omitempty"`
	// Undecided says that this worker has yet to judge its first probe. That keeps it from being ready, and is no problem.
	Undecided bool `json:"-"`
	// Tracking says that patterns are answered from memory.
	Tracking bool `json:"tracking,omitempty"`
	// LateSeconds is how long after their commit the latest deletes came. The others say by
	// how much keys, patterns and some part of the queue have outlasted the last delay.
	LateSeconds    float64 `json:"late_seconds,omitempty"`
	KeySeconds     float64 `json:"key_seconds,omitempty"`
	PatternSeconds float64 `json:"pattern_seconds,omitempty"`
	StalledSeconds float64 `json:"stalled_seconds,omitempty"`

	awaySince, deletedAt time.Time
}

// IsReached reports whether a worker is known to reach every node now.
func (c Cache) IsReached() bool { return len(c.Nodes) > 0 && c.down() == 0 }

func (c Cache) down() (n int) {
	for _, node := range c.Nodes {
		if node.Error != "" {
			n++
		}
	}
	return n
}

// Coverage counts the keys of the last sample of a cache, without the excluded ones, and those of them that a rule covers.
type Coverage struct {
	Sampled int `json:"sampled"`
	Covered int `json:"covered"`
}

// A Purge is how far one for some gaps has come.
type Purge struct {
	Started time.Time `json:"started"`
	Gaps    int       `json:"gaps"`
	Keys    int       `json:"keys"`
	// Letters has the share of each open gap that has one, by its ID.
	Letters map[string]GapPurge `json:"letters,omitempty"`
}

// A GapPurge counts the keys that have been deleted for one gap, by any worker, and says whether a pass is under way.
type GapPurge struct {
	Keys    int  `json:"keys"`
	Running bool `json:"running,omitempty"`
}

// A Node is one server of a cache.
type Node struct {
	Name  string `json:"name"`
	Error string `json:"error,omitempty"`
}

// A Rule is one rule.
type Rule struct {
	Name string `json:"name"`
	// Deletes are by cache.
	Deletes map[string]Passes         `json:"deletes"`
	Gaps    map[sources.GapKind]int64 `json:"gaps"`
	Fresh   int64                     `json:"audited_fresh"`
	Stale   int64                     `json:"audited_stale"`
	// NeverHit are the templates of which many keys were deleted, by any worker, and none was in a cache.
	NeverHit []string `json:"never_hit,omitempty"`

	audit   Audit
	audited time.Time
}

// Passes count first deletes and their repeats.
type Passes struct {
	First Tally `json:"first"`
	Again Tally `json:"again"`
}

// A Tally counts deletes by whether the key was there.
type Tally struct {
	Hits   int64 `json:"hits"`
	Misses int64 `json:"misses"`
}

// A Letter is a dead letter, and what to do about it.
type Letter struct {
	deadletter.Summary
	// Cause is its type, or its kind of gap, in plain words.
	Cause string `json:"cause"`
	// Healing says that it is a gap which a worker purges by itself, and that nothing has stood in the way so far.
	Healing bool `json:"healing,omitempty"`
	// Obstacle says why a retry would not resolve it, if that is known.
	Obstacle string `json:"obstacle,omitempty"`
	// Unattended says that a worker resolves it by itself once nothing stands in the way. Foreign says that this configuration lacks its cache or its rule.
	Unattended, Foreign bool `json:"-"`
	// Advice, if set, is what to do instead of the Command, which then only shows the way.
	Advice string `json:"advice,omitempty"`
	// Verb is what Command does to it: retry or drop.
	Verb    string `json:"-"`
	Command string `json:"command"`
}

// A Sample is the time from commit to first delete within one second.
type Sample struct {
	Second      int64   `json:"second"`
	MeanSeconds float64 `json:"mean_seconds"`
	MaxSeconds  float64 `json:"max_seconds"`

	count float64
}

// NotReady says why the worker is not ready, or nothing if it is.
func (s Status) NotReady() (reasons []string) {
	for _, source := range s.Sources {
		if source.State != Streaming && source.State != Standby {
			reasons = append(reasons, "source "+source.Name+" is "+string(source.State))
		} else if source.Position == "" {
			reasons = append(reasons, "source "+source.Name+" has no saved position yet")
		}
	}
	for _, c := range s.Caches {
		switch {
		case c.Undecided:
			reasons = append(reasons, "cache "+c.Name+" has not answered yet")
		case c.Unreached != "":
			reasons = append(reasons, "cache "+c.Name+" has not been reached: "+c.Unreached)
		case !c.Consuming:
			reasons = append(reasons, "the consumer of cache "+c.Name+" has not started")
		}
	}
	return reasons
}
