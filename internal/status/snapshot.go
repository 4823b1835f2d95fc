package status

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// idleReport is how often an idle source says that it has caught up, with room to spare.
const idleReport = 3 * time.Second

// Snapshot returns a copy of the status, with the verdict on it.
func (b *Board) Snapshot() Status {
	s, d := b.copy()
	s.Workers = d.Workers
	s.Problems = Judge(d)
	s.DeadLetters = d.Advised()
	markNeverHit(s.Rules, s.Workers)
	s.Workers[0].Problems = b.history.note(s.Problems, s.Now, b.started)
	s.Cleared = Cleared(s.Workers)
	for _, r := range s.Workers[1:] {
		for i := range r.Sources {
			saved, _ := d.State.Checkpoint(r.Sources[i].Name) // the verdict has its error
			r.Sources[i].Position = saved.Position.Text
		}
	}
	return s
}

// Own returns the status of this worker alone, and its report.
func (b *Board) Own() (Status, Report) {
	s, d := b.copy()
	return s, d.Workers[0]
}

// copy returns the status of this worker as of now, and the deployment with this worker's own report first.
func (b *Board) copy() (Status, Deployment) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.status
	s.Now = time.Now()
	s.Sources = append([]Source{}, s.Sources...)
	s.Caches = append([]Cache{}, s.Caches...)
	s.Rules = slices.Clone(s.Rules)
	s.Backlogs = maps.Clone(s.Backlogs)
	s.Latency = append([]Sample{}, s.Latency...)
	s.DeadLetters = append([]Letter{}, s.DeadLetters...)
	for i := range s.Sources {
		s.Sources[i].age(s.Now)
	}
	for i := range s.Caches {
		s.Caches[i].age(s.Now)
	}
	own := Report{
		Version:      reportVersion,
		ID:           s.Worker,
		Role:         s.Role,
		ConfigDigest: s.ConfigDigest,
		Started:      b.started,
		At:           s.Now,
		Stopping:     b.stopping,
		ConfigError:  s.ConfigError,
		Unstored:     cmp.Or(b.blocked, b.unstored),
		Sources:      s.Sources,
		Caches:       s.Caches,
		Audits:       map[string]Audit{},
		Expects:      b.expects,
		Problems:     b.history.last(),
	}
	hasOtherConfig := func(r Report) bool { return r.ConfigDigest != s.ConfigDigest }
	if len(b.config.Rules) <= fewRules || slices.ContainsFunc(Running(b.reports, b.read), hasOtherConfig) {
		own.Rules = b.ruleNames
	}
	own.Missing, own.Hitting = b.templates.report(b.reports)
	for i, r := range s.Rules {
		s.Rules[i].Deletes = maps.Clone(r.Deletes)
		s.Rules[i].Gaps = maps.Clone(r.Gaps)
		if !r.audited.IsZero() {
			own.Audits[r.Name] = r.audit.after(s.Now.Sub(r.audited))
		}
	}

	// One read that fails is no news, while the reports of the last still hold.
	d := Deployment{
		Config:       b.config,
		ConfigDigest: s.ConfigDigest,
		Now:          s.Now,
		State:        b.stored,
		DeadLetters:  s.DeadLetters,
		Workers:      Running(b.reports, b.read, own),
	}
	if b.config.Kafka == nil { // so no other can run
		d.Workers = d.Workers[:1]
	}
	if s.Now.Sub(b.read) > ReportLife {
		d.Unknown = cmp.Or(s.QueueError, "the store has not answered")
		d.Workers = d.Workers[:1]
	}
	for i := range d.Workers[1:] {
		d.Workers[1+i].Sources = slices.Clone(d.Workers[1+i].Sources)
	}
	s.QueueError = cmp.Or(own.Unstored, s.QueueError)
	return s, d
}

// age counts lag from the clock, so that it grows when nothing is reported.
func (s *Source) age(now time.Time) {
	if !s.captures() {
		return
	}
	if lag := now.Sub(s.asOf); !s.caughtUp || lag > idleReport {
		s.LagSeconds = max(lag.Seconds(), 0)
	}
	// What has been read is worth little while a restart would forget it.
	if s.Unsaved != "" {
		s.Error = cmp.Or(s.Error, s.Unsaved)
		s.LagSeconds = max(s.LagSeconds, now.Sub(s.savedAsOf).Seconds())
	}
}

func (c *Cache) age(now time.Time) {
	if !c.awaySince.IsZero() {
		c.WaitingSeconds = now.Sub(c.awaySince).Seconds()
	}
	if now.Sub(c.deletedAt) > idleReport {
		c.LateSeconds = 0
	}
}
