package status

import (
	"encoding/json"
	"math"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/state"
)

const (
	reportVersion = 1
	// ReportEvery is the longest that a worker leaves between two reports.
	ReportEvery = 2 * time.Second
	// ReportLife is the age of its last report at which it counts as gone.
	ReportLife = 10 * time.Second
	// maxReported bounds the lists of a report.
	maxReported = 20
	// auditHalfLife is how fast what the audit found ceases to count.
	auditHalfLife = 2 * time.Minute
)

// A Report is what one worker tells the others of itself, through the store.
type Report struct {
	Version      int       `json:"v"`
	ID           string    `json:"id"`
	Role         string    `json:"role"`
	ConfigDigest string    `json:"config_digest"`
	Started      time.Time `json:"started"`
	At           time.Time `json:"at"`
	Stopping     bool      `json:"stopping,omitempty"`
	// Stopped marks the last report of a worker, which it leaves only for the sake of its problems.
	Stopped     bool   `json:"stopped,omitempty"`
	ConfigError string `json:"config_error,omitempty"`
	// Unstored is why it cannot store dead letters.
	Unstored string   `json:"unstored,omitempty"`
	Sources  []Source `json:"sources"`
	Caches   []Cache  `json:"caches"`
	// Audits are by rule.
	Audits map[string]Audit `json:"audits,omitempty"`
	// Expects names the sources and caches of its rules. Some worker must see to each, whatever that one's configuration has.
	Expects Names `json:"expects,omitzero"`
	// Rules names those of its configuration. If they are many, it does so only while some worker has another configuration.
	Rules []string `json:"rules,omitempty"`
	// Missing counts the deletes of templates that have never hit here, and Hitting lists those that have, and that another worker reports as missing.
	Missing []TemplateCount `json:"missing,omitempty"`
	Hitting []Template      `json:"hitting,omitempty"`
	// Problems are those that it sees, and then those that have cleared.
	Problems []Problem `json:"problems,omitempty"`
}

// Names are those of some sources and caches.
type Names struct {
	Sources []string `json:"sources"`
	Caches  []string `json:"caches"`
}

// An Audit counts the cached values that were sampled of late. Older ones weigh less.
type Audit struct {
	Fresh      float64 `json:"fresh"`
	Stale      float64 `json:"stale"`
	Unreadable float64 `json:"unreadable"`
	// LastStale is when the last stale one was found.
	LastStale time.Time `json:"last_stale,omitzero"`
}

func (a Audit) after(d time.Duration) Audit {
	weight := math.Exp2(-d.Seconds() / auditHalfLife.Seconds())
	return Audit{a.Fresh * weight, a.Stale * weight, a.Unreadable * weight, a.LastStale}
}

// Audited counts some samples.
func (r *Rule) Audited(fresh, stale, unreadable int) {
	r.Fresh += int64(fresh)
	r.Stale += int64(stale)
	old := r.audit.after(time.Since(r.audited))
	r.audit = Audit{old.Fresh + float64(fresh), old.Stale + float64(stale), old.Unreadable + float64(unreadable), old.LastStale}
	r.audited = time.Now()
	if stale > 0 {
		r.audit.LastStale = r.audited
	}
}

// Key returns the report's place among the checkpoints.
func (r Report) Key() string { return state.WorkerKey + r.ID }

// Encode returns the stored form. Positions are left to the checkpoints.
func (r Report) Encode() []byte {
	r.Version = reportVersion
	r.Sources = slices.Clone(r.Sources)
	for i := range r.Sources {
		s := &r.Sources[i]
		s.Position = ""
		s.Problems = s.Problems[:min(len(s.Problems), maxReported)]
	}
	value, _ := json.Marshal(r) // texts, times and finite numbers cannot fail
	return value
}

// Reports returns the stored ones in the order of their IDs, and passes over those that cannot be read.
func Reports(stored state.Snapshot) (all []Report) {
	for _, id := range stored.Names(state.WorkerKey) {
		var r Report
		if json.Unmarshal(stored[state.WorkerKey+id], &r) == nil && r.Version == reportVersion {
			all = append(all, r)
		}
	}
	return all
}
