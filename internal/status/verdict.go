package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/state"
)

const (
	// handover is the age that a checkpoint can reach while one worker takes over from another.
	handover = 25 * time.Second
	// A pattern waits for the scan that is running, and then takes one for each pass.
	scansPerPattern = 3
	// An audit is a problem above this stale share, or once so many values could not be read.
	staleShare       = 0.001
	unreadableValues = 20

	// auditHoldsFor is how long the stale keys that a command has found count, if no other looks at them.
	auditHoldsFor = 24 * time.Hour

	check = "invalidator check"
)

// Judge is the one function that decides what is wrong.
func Judge(d Deployment) []Problem {
	v := &verdict{Deployment: d, problems: []Problem{}, limit: d.Config.LateAfter.Seconds()}
	switch {
	case d.Unknown != "":
		v.add(unknown, check, "The state of the deployment is not known: %s.", d.Unknown)
	case len(d.Workers) == 0:
		v.add(stopped, "invalidator run", "No worker is running.").Since = v.lastCheckpoint()
	}
	for _, r := range d.Workers {
		v.subject = r.ID
		v.worker(r)
	}
	expected := d.expected()
	for _, name := range expected.Sources {
		v.subject = name
		v.source(name)
	}
	for _, name := range expected.Caches {
		v.subject = name
		v.cache(name)
	}
	for _, r := range d.Config.Rules {
		v.subject = r.Name
		if a := v.audit(r.Name, r.Keys); a.Stale > 0 && v.Now.Sub(a.At) < auditHoldsFor {
			v.add(stale, "invalidator audit --repair --rule "+word(r.Name), "The last audit of rule %s found stale keys, and left %d in the cache.", r.Name, a.Stale).Since = a.At
		}
	}
	v.deadLetters()
	v.recurring()
	for i, p := range v.problems {
		v.problems[i].Since = d.since(p)
	}
	return v.problems
}

type verdict struct {
	Deployment
	problems []Problem
	// limit is late_after, in seconds.
	limit float64
	// subject is that of the problems that are being added.
	subject string
}

// add returns the problem, for a caller that knows since when it has been one.
func (v *verdict) add(kind Kind, command, format string, args ...any) *Problem {
	p := Problem{Kind: kind, Title: titles[kind], Subject: v.subject, What: fmt.Sprintf(format, args...), Command: command, Urgency: Act}
	if kind == healing || kind == behind {
		p.Urgency = Wait
	}
	i := slices.IndexFunc(v.problems, func(other Problem) bool { return other.Kind == kind && other.What == p.What })
	if i < 0 {
		i = len(v.problems)
		v.problems = append(v.problems, p)
	}
	return &v.problems[i]
}

func (v *verdict) ago(seconds float64) time.Time {
	return v.Now.Add(-time.Duration(seconds * float64(time.Second)))
}

func (v *verdict) lastCheckpoint() (last time.Time) {
	for _, name := range v.State.Names(state.SourceKey) {
		if saved, _ := v.State.Checkpoint(name); saved.AsOf.After(last) {
			last = saved.AsOf
		}
	}
	return last
}

// audit returns what a command last found of a rule that is still audited.
func (v *verdict) audit(rule string, keys []config.Key) state.Audit {
	if !slices.ContainsFunc(keys, func(k config.Key) bool { return k.Audit != nil }) {
		return state.Audit{}
	}
	return v.State.Audit(rule)
}

// vacant says that no worker does some work, unless a problem above has said why.
func (v *verdict) vacant(kind Kind, command, format, name string) {
	if v.Unknown == "" && len(v.Workers) > 0 {
		v.add(kind, command, format, name)
	}
}

// worker adds the problems that one worker reports of itself, and those that its audit has found.
func (v *verdict) worker(r Report) {
	if r.ConfigError != "" {
		v.add(faulty, check+" --offline", "The changed configuration was not taken: %s", r.ConfigError)
	}
	if r.Unstored != "" {
		v.add(unsaved, check, "Positions cannot move, since %s.", r.Unstored)
	}
	for _, rule := range slices.Sorted(maps.Keys(r.Audits)) {
		v.subject = rule
		switch a, whole := r.Audits[rule], v.State.Audit(rule); {
		case a.Stale >= 0.5 && a.Stale > staleShare*(a.Stale+a.Fresh) && !whole.At.After(a.LastStale):
			v.add(stale, "invalidator audit --repair --rule "+word(rule), "Of the values of rule %s that were audited of late, %.3g%% were stale.", rule, 100*a.Stale/(a.Stale+a.Fresh))
		case a.Unreadable >= unreadableValues && a.Stale+a.Fresh < 0.5:
			v.add(stale, "invalidator audit --rule "+word(rule), "The audit of rule %s cannot read the cached values.", rule)
		}
	}
}

// source adds the problems of one source, from its checkpoint and from all the workers that capture it.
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
	case read, slices.ContainsFunc(parts, func(p part[Source]) bool { return p.state.Error != "" }):
	case !slices.ContainsFunc(parts, func(p part[Source]) bool { return p.state.Proven }):
		v.vacant(unread, check, "Source %s has not been read since the worker started.", name)
	case v.Now.Sub(saved.AsOf) > handover:
		v.vacant(unread, check, "Source %s is not being read.", name)
	}
	// A stream outlives its login, so only a new connection shows that this is refused.
	if why := v.Unanswered[name]; why != "" && !slices.ContainsFunc(parts, func(p part[Source]) bool { return p.state.Error != "" }) {
		v.add(unread, check, "Source %s takes no new connection: %s.", name, why)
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
		v.add(cannotSee, check, "Source %s: %s.", s.Name, what)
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
		v.add(runsOut, "invalidator run", "The position of source %s is lost: %s. Reading on raises a gap.", name, r.Lost)
	case r.Lost == "" && r.Trimmed && ahead > handover && ahead.Seconds() > r.Seconds:
		v.add(runsOut, "invalidator run", "The position of source %s is %s old, and the log reaches only %s further back.", name, span(ahead.Seconds()), span(r.Seconds))
	}
}

// cache adds the gravest problem of one cache, from the worst that any worker reports of it.
func (v *verdict) cache(name string) {
	parts := v.cacheParts(name)
	var worst Cache
	for _, p := range parts {
		c := p.state
		worst.Consuming = worst.Consuming || c.Consuming
		worst.Error = cmp.Or(worst.Error, c.Error)
		worst.Unreached = cmp.Or(worst.Unreached, c.Unreached)
		worst.WaitingSeconds = max(worst.WaitingSeconds, c.WaitingSeconds)
		worst.LateSeconds = max(worst.LateSeconds, c.LateSeconds, c.KeySeconds)
		worst.PatternSeconds = max(worst.PatternSeconds, c.PatternSeconds)
		worst.StalledSeconds = max(worst.StalledSeconds, c.StalledSeconds)
	}
	down := v.nodes(name, worst)
	switch {
	case len(parts) == 0:
		v.vacant(unapplied, "invalidator run --role apply", "No worker applies the deletes of cache %s.", name)
	case !staying(parts):
		v.stopping()
	case down:
	case worst.Unreached != "":
		v.add(unapplied, check, "A new worker has not reached cache %s: %s.", name, worst.Unreached)
	case !worst.Consuming:
		v.vacant(unapplied, check, "Cache %s is not being served yet.", name)
	case worst.WaitingSeconds > 0:
		v.add(cacheAway, check, "Deletes have waited %s for cache %s: %s.", span(worst.WaitingSeconds), name, cmp.Or(worst.Error, "it does not answer")).Since = v.ago(worst.WaitingSeconds)
	case !slices.ContainsFunc(parts, func(p part[Cache]) bool { return !p.state.Unprobed }):
		v.vacant(unapplied, check, "Cache %s has not answered since the worker started.", name)
	case worst.LateSeconds > v.limit:
		v.add(late, "invalidator status", "Deletes reach cache %s %s late.", name, span(worst.LateSeconds))
	case worst.PatternSeconds > scansPerPattern*v.limit:
		v.add(overdue, "invalidator keys --cache "+name, "A pattern has waited %s for the scans of cache %s; raise its scan_rate.", span(worst.PatternSeconds), name)
	case worst.StalledSeconds > scansPerPattern*v.limit+handover.Seconds():
		v.add(unapplied, check, "Records of cache %s have lain in the queue for %s.", name, span(worst.StalledSeconds))
	}
}

// nodes gives a problem for each node of a cache that is away, and reports whether any is. Once deletes wait for it, that is of the kind cache.
func (v *verdict) nodes(cache string, worst Cache) (anyAway bool) {
	away := v.nodesAway(cache)
	names := slices.Sorted(maps.Keys(away))
	for _, node := range names[:min(len(names), maxReported)] {
		kind := nodeAway
		what := fmt.Sprintf("Node %s of cache %s is away: %s.", node, cache, away[node])
		if worst.WaitingSeconds > 0 {
			kind = cacheAway
			what = fmt.Sprintf("%s Deletes have waited %s.", what, span(worst.WaitingSeconds))
		}
		p := v.add(kind, check, "%s", what)
		p.Node = node
		p.Since = v.ago(worst.WaitingSeconds)
	}
	return len(away) > 0
}
