package status

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/sources"
)

// A Problem is one reason not to call the caches fresh.
type Problem struct {
	Kind Kind `json:"kind"`
	// Title is the kind in plain words. Subject tells the problem from others of its kind.
	Title   string `json:"title"`
	Subject string `json:"subject,omitempty"`
	// Node is set if the problem is that one node of a cache is away.
	Node string `json:"node,omitempty"`
	What string `json:"what"`
	// Command mends it or, where none can, shows the way.
	Command string `json:"command"`
	// Urgency says whether a person is needed.
	Urgency Urgency `json:"urgency"`
	// Until is set once it has cleared.
	Since time.Time `json:"since"`
	Until time.Time `json:"until,omitzero"`
}

// An Urgency is what a problem asks of an operator.
type Urgency string

// The urgencies.
const (
	Act  Urgency = "act"  // keys may be stale, and a person should look
	Wait Urgency = "wait" // keys may be stale, and the worker is seeing to it
	Note Urgency = "note" // no key is stale for it
)

// A Kind is a kind of problem. The runbook explains each.
type Kind string

const (
	unknown    Kind = "unknown"
	stopped    Kind = "stopped"
	stopping   Kind = "stopping"
	faulty     Kind = "config"
	unsaved    Kind = "checkpoint"
	unread     Kind = "source"
	unfit      Kind = "standby"
	lagging    Kind = "lag"
	cannotSee  Kind = "rule"
	behind     Kind = "rule_behind"
	slowLookup Kind = "lookup"
	stalled    Kind = "replica"
	runsOut    Kind = "history"
	unapplied  Kind = "unapplied"
	cacheAway  Kind = "cache"
	nodeAway   Kind = "node"
	late       Kind = "late"
	overdue    Kind = "pattern"
	stale      Kind = "audit"
	healing    Kind = "healing"
	recurring  Kind = "recurring"
	gapOpen    Kind = "gap"
	letterOpen Kind = "dead_letter"
	rollout    Kind = "rollout"
)

var titles = map[Kind]string{
	unknown: "The state is not known", stopped: "No worker runs", stopping: "The last worker is stopping", faulty: "A new configuration was refused",
	unsaved: "Progress cannot be saved", unread: "A database is not being read", unfit: "A standby could not take over", lagging: "Reading is behind",
	cannotSee: "A rule cannot see its changes", behind: "A new rule is catching up", slowLookup: "A lookup is slow", stalled: "A read replica is behind",
	runsOut: "The database's log is running out", unapplied: "Nobody deletes from a cache", cacheAway: "A cache is failing", nodeAway: "A cache node is away",
	late: "Deletes are late", overdue: "Patterns are late", stale: "The audit found a fault", healing: "A gap is healing", recurring: "A gap keeps coming back",
	gapOpen: "A gap needs you", letterOpen: "Some deletes were not made", rollout: "A rollout is unfinished",
}

// HoldsUpDeletes reports whether changes wait somewhere between the database and the cache.
func (k Kind) HoldsUpDeletes() bool {
	return slices.Contains([]Kind{stopped, stopping, unread, lagging, behind, slowLookup, stalled, unapplied, cacheAway, late, overdue}, k)
}

// HidesChanges reports whether a rule may never learn of some.
func (k Kind) HidesChanges() bool { return k == cannotSee }

// Kinds lists every kind of problem.
func Kinds() []Kind { return slices.Sorted(maps.Keys(titles)) }

var causes = map[string]string{
	string(sources.GapHistory): "some changes were lost", string(sources.GapTruncate): "a table was emptied or dropped",
	string(sources.GapRename): "a table was renamed or replaced", string(sources.GapAlter): "a migration may have changed values",
	string(sources.GapColumns): "a column was added or removed", string(sources.GapCascade): "a foreign key changed rows unseen",
	string(sources.GapStatement): "a write was logged without its rows", string(sources.GapIncomplete): "the keys of a change could not all be named",
	string(sources.GapStart):  "keys were cached before the worker began",
	string(deadletter.Failed): "deletes failed", string(deadletter.Refused): "the cache refused some keys",
	string(deadletter.Record): "a record of the queue cannot be read", string(deadletter.Damaged): "a dead letter is damaged",
}

// CauseOf says in plain words what a dead letter is about.
func CauseOf(l deadletter.Summary) string {
	name := cmp.Or(string(l.Kind), string(l.Type))
	return cmp.Or(causes[name], name)
}
