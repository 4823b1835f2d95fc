package why

import (
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/tools/audit"
	"github.com/invalidator/invalidator/internal/tools/survey"
)

// A Cause is the likeliest reason for a key to be stale, or that it is not.
type Cause string

// The causes, in the order in which they are ruled out.
const (
	Excluded   Cause = "excluded"
	Misspelt   Cause = "misspelt"
	NoRule     Cause = "no_rule"
	NodeAway   Cause = "node_away"
	Absent     Cause = "not_cached"
	Fresh      Cause = "fresh"
	GapOpen    Cause = "gap"
	Waiting    Cause = "waiting"
	PassedOver Cause = "passed_over"
	StoredLate Cause = "stored_late"
	NoChange   Cause = "no_change"
)

// conclude names the first cause that there is evidence for.
func (q *inquiry) conclude() {
	for _, found := range []func() bool{q.isUncovered, q.isAway, q.isHarmless, q.isInGap, q.isWaiting, q.isPassedOver} {
		if found() {
			return
		}
	}
	q.blameTheReader()
}

// say returns true, for the caller to pass on.
func (q *inquiry) say(cause Cause, what, remedy string) bool {
	q.Cause = cause
	q.What = q.sys.Config.Redact(what)
	q.Remedy = remedy
	return true
}

// isUncovered reports whether nothing deletes the key: it is excluded, misspelt or fits no rule.
func (q *inquiry) isUncovered() bool {
	spelt := slices.IndexFunc(q.rows, func(row audit.Examination) bool { return row.Spelt != "" })
	switch near := q.nearest(); {
	case q.cache.Excludes(q.Key):
		return q.say(Excluded, "The key fits the exclude_keys of its cache, so it is never deleted.", "If it can be stale, narrow exclude_keys.")
	case spelt >= 0:
		return q.say(Misspelt, fmt.Sprintf("The key is misspelt: its row spells it %q, and only that is deleted.", q.rows[spelt].Spelt),
			"Give the template ignore_case: true, or have the application spell its keys as the row does.")
	case len(q.rules) > 0:
		return false
	case near.isSlip():
		return q.say(Misspelt, fmt.Sprintf("The key is misspelt, or rule %s is: it nearly fits %q.", near.Rule, near.Template),
			"If the application stores it so, mend the template. `invalidator keys` shows how the cached keys are spelt.")
	}
	return q.say(NoRule, "No rule fits the key, so nothing deletes it, unless a rule's set lists it or a counter stands in it.",
		"Write a rule from the query that fills it, with `invalidator derive`.")
}

func (q *inquiry) isAway() bool {
	const remedy = "Bring the node back. The worker then makes the deletes that it has missed."
	if q.away != nil {
		return q.say(NodeAway, "Its node is away: "+q.away.Error()+".", remedy)
	}
	i := slices.IndexFunc(q.Gaps, func(l deadletter.Summary) bool { return l.Type == deadletter.Failed })
	if i >= 0 && q.Audit != fresh {
		return q.say(NodeAway, "Its node was away for the worker, and its delete is a dead letter: "+q.Gaps[i].Reason+".", remedy)
	}
	return false
}

func (q *inquiry) isHarmless() bool {
	switch {
	case q.Cached != nil && !*q.Cached:
		return q.say(Absent, "The key is not cached, so it is not stale here.",
			"If readers still get an old value, look for a copy in their process, a read replica that lags, or another cache.")
	case q.Audit == fresh:
		return q.say(Fresh, "The key is fresh: its value agrees with its row in all that is audited.",
			"Nothing. If another part of the value is old, add its column to audit, or its table to depends_on.")
	}
	return false
}

// isInGap reports whether an open dead letter covers the key.
func (q *inquiry) isInGap() bool {
	if len(q.Gaps) == 0 {
		return false
	}
	l := q.Gaps[0]
	remedy := "Run `invalidator dead-letters retry " + l.ID + "`."
	if i := slices.IndexFunc(q.survey.DeadLetters, func(described status.Letter) bool { return described.ID == l.ID }); i >= 0 {
		switch described := q.survey.DeadLetters[i]; {
		case described.Healing && len(q.survey.Workers) > 0:
			remedy = "Nothing: a worker is purging it."
		case described.Obstacle != "":
			remedy = "Mend what holds it up: " + described.Obstacle + "."
		}
	}
	if l.Type != deadletter.Gap {
		return q.say(GapOpen, "The cache refused its delete: "+l.Reason+".", remedy)
	}
	return q.say(GapOpen, fmt.Sprintf("A gap is open for rule %s, since %s: %s.", l.Rule, status.CauseOf(l), l.Reason), remedy)
}

func (q *inquiry) isWaiting() bool {
	unfinished := slices.ContainsFunc(q.Changes, func(c Change) bool { return !c.Done })
	for _, p := range q.survey.Problems {
		if q.isHeldUpBy(p, unfinished) {
			return q.say(Waiting, "Its deletes still wait. "+p.What, "Run `"+p.Command+"`.")
		}
	}
	if unfinished {
		return q.say(Waiting, "Its deletes still wait: a change named it, and not all of its passes are made yet.", "Nothing. Ask again once the last repeat is due.")
	}
	return false
}

// isHeldUpBy reports whether a problem keeps back a change that names the key, or one that has not reached the log yet.
func (q *inquiry) isHeldUpBy(p status.Problem, unfinished bool) bool {
	if !p.Kind.HoldsUpDeletes() {
		return false
	}
	if unfinished && (p.Subject == "" || p.Subject == q.Cache) {
		return true
	}
	return slices.ContainsFunc(q.rules, func(r *config.Rule) bool {
		unread := slices.ContainsFunc(q.survey.Sources, func(s survey.Source) bool {
			return s.Name == r.Source && (s.LagSeconds > 0 || s.Position == "" || len(s.RulesBehind) > 0)
		})
		return unread && (p.Subject == "" || p.Subject == r.Source)
	})
}

// isPassedOver needs every rule that fits to have a reason. Without an audit, a list of columns is one only if no change has named the key.
func (q *inquiry) isPassedOver() bool {
	var reasons []string
	for i, r := range q.rules {
		setting := "only_changed"
		if len(r.OnlyChanged) == 0 {
			setting = "ignore_changed"
		}
		switch row := q.rows[i]; {
		case row.Excluded:
			reasons = append(reasons, fmt.Sprintf("`when: %s` of rule %s is false of its row", r.When, r.Name))
		case len(row.Unnoticed) > 0:
			reasons = append(reasons, fmt.Sprintf("%s of rule %s leaves out %s, in which the value differs", setting, r.Name, strings.Join(row.Unnoticed, ", ")))
		case q.Audit != "", len(q.Changes) > 0:
			return false
		case len(r.OnlyChanged)+len(r.IgnoreChanged) > 0:
			reasons = append(reasons, fmt.Sprintf("no change has named it, and rule %s has %s: [%s]", r.Name, setting, strings.Join(slices.Concat(r.OnlyChanged, r.IgnoreChanged), ", ")))
		case r.When != "" && !row.Found:
			reasons = append(reasons, fmt.Sprintf("no change has named it, and rule %s has `when: %s`", r.Name, r.When))
		default:
			return false
		}
	}
	return q.say(PassedOver, "The change would be passed over: "+strings.Join(reasons, "; ")+".",
		"Widen the rule, and then run `invalidator purge --rule "+q.Rules[0]+"`.")
}

// blameTheReader is for a key on which the worker has nothing left to do.
func (q *inquiry) blameTheReader() {
	const later = "Give the rule a later delete_again_after, list read replicas in wait_for_replicas, or fill the key with cacheaside."
	const addAudit = "Give the key an audit, which lets this command compare it with its row."
	blind := slices.IndexFunc(q.survey.Problems, func(p status.Problem) bool { return p.Kind.HidesChanges() })
	switch {
	case len(q.Changes) > 0 && q.Audit == stale:
		q.say(StoredLate, "It was stored after the last repeat, by a reader that was slow or that read from a replica which lagged.", later)
	case len(q.Changes) > 0:
		q.say(StoredLate, "Every delete was made, so it was stored after the last repeat. It is fresh, unless that reader had an old row.", addAudit+" If it is stale: "+later)
	case blind >= 0:
		q.say(NoChange, "No change in the log names it. "+q.survey.Problems[blind].What, "Run `invalidator check`.")
	case q.Audit == stale:
		q.say(NoChange, "It differs from its row, and no change in the log names it. The change is older than the log, or was not logged, or the application stored a wrong value.",
			"Run `invalidator audit --repair --rule "+q.Rules[0]+"`.")
	default:
		q.say(NoChange, "No change in the log names it, so it is fresh as far as its rules know.",
			"If it is stale, its value depends on a table that they lack: see `invalidator derive`. "+addAudit)
	}
}
