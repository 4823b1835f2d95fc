package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/state"
)

// A Problem is one reason not to call the caches fresh.
type Problem struct {
	Kind Kind   `json:"kind"`
	What string `json:"what"`
	// Command mends it or, where none can, shows the way.
	Command string `json:"command"`
}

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
	blind      Kind = "rule"
	behind     Kind = "rule_behind"
	slowLookup Kind = "lookup"
	stalled    Kind = "replica"
	history    Kind = "history"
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
)

// Kinds lists every kind of problem.
func Kinds() []Kind {
	return []Kind{
		unknown, stopped, stopping, faulty, unsaved, unread, unfit, lagging, blind, behind, slowLookup, stalled, history,
		unapplied, cacheAway, nodeAway, late, overdue, stale, healing, recurring, gapOpen, letterOpen,
	}
}

const (
	// handover is the age that a checkpoint can reach while one worker takes over from another.
	handover = 25 * time.Second
	// A pattern waits for the scan that is running, and then takes one for each pass.
	scansPerPattern = 3
	// An audit is a problem above this stale share, or once so many values could not be read.
	staleShare, unreadableValues = 0.001, 20

	check = "invalidator check"
)

// Judge is the one function that decides what is wrong.
func Judge(d Deployment) []Problem {
	v := &verdict{Deployment: d, problems: []Problem{}, limit: d.Config.LateAfter.Seconds()}
	switch {
	case d.Unknown != "":
		v.add(unknown, check, "The state of the deployment is not known: %s.", d.Unknown)
	case len(d.Workers) == 0:
		v.add(stopped, "invalidator run", "No worker is running.")
	}
	for _, r := range d.Workers {
		v.worker(r)
	}
	for _, name := range d.sourceNames() {
		v.source(name)
	}
	for _, name := range slices.Sorted(maps.Keys(d.Config.Caches)) {
		v.cache(name)
	}
	v.deadLetters()
	v.recurring()
	return v.problems
}

type verdict struct {
	Deployment
	problems []Problem
	// limit is late_after, in seconds.
	limit float64
}

func (v *verdict) add(kind Kind, command, format string, args ...any) {
	if p := (Problem{kind, fmt.Sprintf(format, args...), command}); !slices.Contains(v.problems, p) {
		v.problems = append(v.problems, p)
	}
}

// vacant says that no worker does some work, unless a problem above has said why.
func (v *verdict) vacant(kind Kind, command, format, name string) {
	if v.Unknown == "" && len(v.Workers) > 0 {
		v.add(kind, command, format, name)
	}
}

func (v *verdict) worker(r Report) {
	if r.ConfigError != "" {
		v.add(faulty, check+" --offline", "The changed configuration was not taken: %s", r.ConfigError)
	}
	if r.Unstored != "" {
		v.add(unsaved, check, "Positions cannot move, since %s.", r.Unstored)
	}
	for _, rule := range slices.Sorted(maps.Keys(r.Audits)) {
		switch a := r.Audits[rule]; {
		case a.Stale >= 0.5 && a.Stale > staleShare*(a.Stale+a.Fresh):
			v.add(stale, "invalidator audit --repair --rule "+word(rule), "Of the values of rule %s that were audited of late, %.3g%% were stale.", rule, 100*a.Stale/(a.Stale+a.Fresh))
		case a.Unreadable >= unreadableValues && a.Stale+a.Fresh < 0.5:
			v.add(stale, "invalidator audit --rule "+word(rule), "The audit of rule %s cannot read the cached values.", rule)
		}
	}
}

func (v *verdict) source(name string) {
	parts := v.sourceParts(name)
	saved, err := v.State.Checkpoint(name)
	if err != nil {
		v.add(unsaved, "invalidator checkpoint set --source "+name+" --to 2h", "Source %s: %v.", name, err)
	}
	read := slices.ContainsFunc(parts, func(p part[Source]) bool { return p.state.State == Streaming && !p.of.Stopping })
	retention := v.Retention[name]
	for _, p := range parts {
		v.sourcePart(p, read)
		retention = cmp.Or(retention, p.state.Retention)
	}
	switch {
	case len(parts) == 0:
		v.vacant(unread, "invalidator run --role capture", "Source %s is not being read: no worker captures it.", name)
	case !staying(parts):
		v.stopping()
	case !read && v.Now.Sub(saved.AsOf) > handover && !slices.ContainsFunc(parts, func(p part[Source]) bool { return p.state.Error != "" }):
		v.vacant(unread, check, "Source %s is not being read.", name)
	}
	if rules := v.State.RulesBehind(name, v.Config.RulesOf(name)); len(rules) > 0 {
		v.add(behind, "invalidator status", "The log of source %s was read without %s, which a leader has yet to go back for.", name, some("rule", rules))
	}
	if retention != nil {
		v.retention(name, saved, *retention)
	}
}

func (v *verdict) stopping() {
	v.add(stopping, "invalidator run", "The worker is stopping, and no other takes its place.")
}

// sourcePart judges one worker's part in a source, which some worker may be reading.
func (v *verdict) sourcePart(p part[Source], read bool) {
	s := p.state
	switch {
	case s.Unsaved != "":
		v.add(unsaved, check, "Source %s: %s.", s.Name, s.Unsaved)
	case s.Error != "" && read && !s.captures():
		v.add(unfit, check, "Worker %s could not take over source %s: %s.", p.of.ID, s.Name, s.Error)
	case s.Error != "":
		v.add(unread, check, "Source %s is not being read: %s.", s.Name, s.Error)
	case s.State == Streaming && !p.of.Stopping && s.LagSeconds > v.limit:
		v.add(lagging, "invalidator status", "Source %s is %s behind.", s.Name, span(s.LagSeconds))
	}
	for _, what := range s.Problems[:min(len(s.Problems), maxReported)] {
		v.add(blind, check, "Source %s: %s.", s.Name, what)
	}
	for _, rule := range slices.Sorted(maps.Keys(s.LookupSeconds)) {
		if waited := s.LookupSeconds[rule]; waited > v.limit {
			v.add(slowLookup, check, "A lookup of rule %s has had no answer for %s.", rule, span(waited))
		}
	}
	if s.ReplicaSeconds > v.limit {
		v.add(stalled, check, "Deletes have waited %s for the read replicas of source %s, which serve old rows meanwhile.", span(s.ReplicaSeconds), s.Name)
	}
}

// retention warns once a position is nearer to the start of a rolling log than to its end.
func (v *verdict) retention(name string, saved state.Checkpoint, r Retention) {
	switch ahead := v.Now.Sub(saved.AsOf); {
	case r.Lost != "" && r.Of.Equal(saved.AsOf):
		v.add(history, "invalidator run", "The position of source %s is lost: %s. Reading on raises a gap.", name, r.Lost)
	case r.Lost == "" && r.Trimmed && ahead > handover && ahead.Seconds() > r.Seconds:
		v.add(history, "invalidator run", "The position of source %s is %s old, and the log reaches only %s further back.", name, span(ahead.Seconds()), span(r.Seconds))
	}
}

func (v *verdict) cache(name string) {
	parts := v.cacheParts(name)
	var worst Cache
	for _, p := range parts {
		c := p.state
		worst.Consuming = worst.Consuming || c.Consuming
		worst.WaitingSeconds = max(worst.WaitingSeconds, c.WaitingSeconds)
		worst.LateSeconds = max(worst.LateSeconds, c.LateSeconds, c.KeySeconds)
		worst.PatternSeconds = max(worst.PatternSeconds, c.PatternSeconds)
		worst.StalledSeconds = max(worst.StalledSeconds, c.StalledSeconds)
		if c.down() > worst.down() {
			worst.Nodes = c.Nodes
		}
	}
	switch {
	case len(parts) == 0:
		v.vacant(unapplied, "invalidator run --role apply", "No worker applies the deletes of cache %s.", name)
	case !staying(parts):
		v.stopping()
	case !worst.Consuming:
		v.vacant(unapplied, check, "Cache %s is not being served yet.", name)
	case worst.WaitingSeconds > 0:
		v.add(cacheAway, check, "Deletes have waited %s for cache %s.", span(worst.WaitingSeconds), name)
	case worst.down() > 0:
		v.add(nodeAway, check, "Cache %s has %d of %d nodes away.", name, worst.down(), len(worst.Nodes))
	case worst.LateSeconds > v.limit:
		v.add(late, "invalidator status", "Deletes reach cache %s %s late.", name, span(worst.LateSeconds))
	case worst.PatternSeconds > scansPerPattern*v.limit:
		v.add(overdue, "invalidator keys --cache "+name, "A pattern has waited %s for the scans of cache %s; raise its scan_rate.", span(worst.PatternSeconds), name)
	case worst.StalledSeconds > scansPerPattern*v.limit+handover.Seconds():
		v.add(unapplied, check, "Records of cache %s have lain in the queue for %s.", name, span(worst.StalledSeconds))
	}
}
