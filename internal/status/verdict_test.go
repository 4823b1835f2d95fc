package status

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

func healthy(t *testing.T) Deployment {
	stored := golden.Read(t, "report-v1.json")
	reports := Reports(state.Snapshot{state.WorkerKey + "pod-1": stored})
	require.JSONEq(t, string(stored), string(reports[0].Encode()))
	reports[0].Stopping = false
	return Deployment{Now: reports[0].At, Workers: reports, Config: &config.Config{
		LateAfter: 10 * time.Second, Sources: map[string]*config.Source{"db": {Map: &keymap.Map{}}}, Caches: map[string]*config.Cache{"cache": {}},
	}}
}

func TestEachStateIsOneKindOfProblem(t *testing.T) {
	require.Empty(t, Judge(healthy(t)))
	for _, c := range []struct {
		kind  Kind
		spoil func(d *Deployment, r *Report)
	}{
		{unknown, func(d *Deployment, _ *Report) { d.Unknown = "no broker answers" }},
		{stopped, func(d *Deployment, _ *Report) { d.Workers = Running(d.Workers, d.Now.Add(time.Minute)) }},
		{stopping, func(_ *Deployment, r *Report) { r.Stopping = true }},
		{faulty, func(_ *Deployment, r *Report) { r.ConfigError = "line 3" }},
		{unsaved, func(_ *Deployment, r *Report) { r.Sources[0].Unsaved = "the disk is full" }},
		{unread, func(_ *Deployment, r *Report) { r.Sources[0].State = Standby }},
		{unread, func(_ *Deployment, r *Report) { r.Sources = nil }},
		{unread, func(_ *Deployment, r *Report) { r.Expects.Sources = []string{"newer"} }},
		{unapplied, func(_ *Deployment, r *Report) { r.Expects.Caches = []string{"newer"} }},
		{unfit, func(d *Deployment, _ *Report) {
			d.Workers = append(d.Workers, Report{Sources: []Source{{Name: "db", State: Standby, Error: "access denied"}}})
		}},
		{lagging, func(_ *Deployment, r *Report) { r.Sources[0].LagSeconds = 11 }},
		{cannotSee, func(_ *Deployment, r *Report) { r.Sources[0].Problems = []string{"t.p does not exist"} }},
		{slowLookup, func(_ *Deployment, r *Report) { r.Sources[0].LookupSeconds = map[string]float64{"r": 11} }},
		{stalled, func(_ *Deployment, r *Report) { r.Sources[0].ReplicaSeconds = 11 }},
		{runsOut, func(_ *Deployment, r *Report) { r.Sources[0].Retention = &Retention{Seconds: 60, Trimmed: true} }},
		{unapplied, func(_ *Deployment, r *Report) { r.Caches = nil }},
		{unapplied, func(_ *Deployment, r *Report) { r.Caches[0].StalledSeconds = 60 }},
		{cacheAway, func(_ *Deployment, r *Report) { r.Caches[0].WaitingSeconds = 1 }},
		{nodeAway, func(_ *Deployment, r *Report) { r.Caches[0].Nodes[0].Error = "refused" }},
		{late, func(_ *Deployment, r *Report) { r.Caches[0].KeySeconds = 11 }},
		{overdue, func(_ *Deployment, r *Report) { r.Caches[0].PatternSeconds = 31 }},
		{stale, func(_ *Deployment, r *Report) { r.Audits["r"] = Audit{Fresh: 9, Stale: 1} }},
		{stale, func(_ *Deployment, r *Report) { r.Audits["r"] = Audit{Unreadable: 20} }},
		{gapOpen, func(d *Deployment, _ *Report) {
			d.DeadLetters = make([]Letter, 2)
			d.DeadLetters[0].Type, d.DeadLetters[1].Type = deadletter.Gap, deadletter.Gap
		}},
		{letterOpen, func(d *Deployment, _ *Report) { d.DeadLetters = make([]Letter, 1) }},
	} {
		d := healthy(t)
		c.spoil(&d, &d.Workers[0])
		problems := Judge(d)
		require.Len(t, problems, 1, c.kind)
		require.Equal(t, c.kind, problems[0].Kind)
	}
}

func TestTheRunbookExplainsEveryKind(t *testing.T) {
	runbook, err := os.ReadFile("../../docs/runbook.md")
	require.NoError(t, err)
	for _, kind := range Kinds() {
		require.Regexp(t, "\n\\| [^|]*`"+string(kind)+"`", string(runbook))
	}
}

func TestAProblemKeepsItsStartAndStaysVisibleOnceItHasCleared(t *testing.T) {
	d := healthy(t)
	began, node := d.Now, &d.Workers[0].Caches[0].Nodes[0]
	var h history
	pass := func(span time.Duration) []Problem {
		d.Now = d.Now.Add(span)
		problems := Judge(d)
		d.Workers[0].Problems = h.note(problems, d.Now, began)
		return problems
	}
	node.Error = "refused"
	pass(0)
	require.Equal(t, began, pass(time.Minute)[0].Since)
	node.Error = ""
	require.Empty(t, pass(time.Minute))
	cleared := Cleared(append(d.Workers, d.Workers...))
	require.Len(t, cleared, 1)
	require.Equal(t, []any{nodeAway, began, d.Now}, []any{cleared[0].Kind, cleared[0].Since, cleared[0].Until})
	node.Error = "refused"
	require.Equal(t, began.Add(3*time.Minute), pass(time.Minute)[0].Since)
	pass(clearedFor)
	require.Empty(t, Cleared(d.Workers))
}

func TestEveryKindOfGapHasPlainWords(t *testing.T) {
	for _, kind := range sources.GapKinds() {
		require.Contains(t, causes, string(kind))
	}
}
