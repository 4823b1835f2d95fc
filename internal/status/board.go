package status

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

const keptSamples = 300

// A Board is a Status that many goroutines keep up to date.
type Board struct {
	config  *config.Config
	redact  func(string) string
	latency *prometheus.HistogramVec
	started time.Time
	expects Names
	history history
	// ruleNames are in order.
	ruleNames []string

	mu     sync.Mutex
	status Status
	rules  map[string]int // index in status.Rules
	// unstored is why dead letters cannot be stored, and blocked why deletes cannot.
	unstored, blocked string
	stopping          bool
	templates         templates
	// state and reports are what the store held when it was last read.
	stored  state.Snapshot
	reports []Report
	read    time.Time
}

// NewBoard returns a Board that starts as s, whose sources and caches are all
// that it will have.
func NewBoard(s Status, cfg *config.Config) *Board {
	b := &Board{
		config:    cfg,
		redact:    cfg.Redact,
		status:    s,
		rules:     map[string]int{},
		latency:   newLatency(),
		started:   time.Now(),
		templates: templates{},
	}
	b.status.Healed = []state.Healed{}
	b.status.Backlogs = map[string]int64{}
	b.expects = namesOf(cfg)
	b.status.ConfigFlag = ConfigFlag(cfg.Path)
	for name := range cfg.Caches {
		b.status.Backlogs[name] = 0
	}
	for i, r := range s.Rules {
		b.rules[r.Name] = i
	}
	b.ruleNames = slices.Sorted(maps.Keys(b.rules))
	for _, c := range s.Caches {
		b.latency.WithLabelValues(c.Name)
	}
	return b
}

// NewRule returns a Rule whose counts all exist, so that their first rise shows
// in a rate.
func NewRule(name string, caches []string) Rule {
	r := Rule{Name: name, Deletes: map[string]Passes{}, Gaps: map[sources.GapKind]int64{}}
	for _, c := range caches {
		r.Deletes[c] = Passes{}
	}
	return r
}

// Source changes what is known of a source.
func (b *Board) Source(name string, change func(*Source)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := &b.status.Sources[slices.IndexFunc(b.status.Sources, func(s Source) bool { return s.Name == name })]
	change(s)
	if s.Error != "" || s.Unsaved != "" {
		s.Error = b.redact(s.Error)
		s.Unsaved = b.redact(s.Unsaved)
	}
}

// ReadUpTo notes how far the log has been read.
func (s *Source) ReadUpTo(asOf time.Time, caughtUp bool) {
	if !asOf.IsZero() {
		s.asOf = asOf
		s.caughtUp = caughtUp
	}
}

// Saved notes the checkpoint that is stored and, unless err is nil, why no later one is.
func (s *Source) Saved(position string, asOf time.Time, err error) {
	s.Position = position
	s.savedAsOf = asOf
	s.Unsaved = ""
	if err != nil {
		s.Unsaved = "the checkpoint cannot be saved: " + err.Error()
	}
}

// Problems replaces those of a source.
func (b *Board) Problems(source string, problems []sources.Problem) {
	var texts []string
	for _, p := range problems {
		texts = append(texts, b.redact(p.What+"; "+p.Remedy))
	}
	b.Source(source, func(s *Source) { s.Problems = texts })
}

// Gap implements deadletter.Monitor.
func (b *Board) Gap(rule string, kind sources.GapKind) {
	b.Rule(rule, func(r *Rule) { r.Gaps[kind]++ })
}

// Unstored implements deadletter.Monitor.
func (b *Board) Unstored(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unstored = ""
	if err != nil {
		b.unstored = b.redact("dead letters cannot be stored: " + err.Error())
	}
}

// ConfigError notes why the configuration was not taken when it was read again, or with nil that it was.
func (b *Board) ConfigError(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.status.ConfigError = ""
	if err != nil {
		b.status.ConfigError = b.redact(err.Error())
	}
}

// Cache changes what is known of a cache.
func (b *Board) Cache(name string, change func(*Cache)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(b.cache(name))
}

// Backlog notes how many records wait for a cache, and for how long some have been overdue.
func (b *Board) Backlog(cache string, records int64, stalled time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.status.Backlogs[cache] = records
	if i := slices.IndexFunc(b.status.Caches, func(c Cache) bool { return c.Name == cache }); i >= 0 {
		b.status.Caches[i].Backlog = records
		b.status.Caches[i].StalledSeconds = stalled.Seconds()
	}
}

// Nodes replaces the nodes of a cache.
func (b *Board) Nodes(cache string, nodes []Node) {
	for i := range nodes {
		nodes[i].Error = b.redact(nodes[i].Error)
	}
	b.Cache(cache, func(c *Cache) {
		c.Nodes = nodes
		c.Unprobed = false
	})
}

func (b *Board) cache(name string) *Cache {
	return &b.status.Caches[slices.IndexFunc(b.status.Caches, func(c Cache) bool { return c.Name == name })]
}

// Rule changes what is known of a rule.
func (b *Board) Rule(name string, change func(*Rule)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(b.rule(name))
}

// rule counts those of other configurations, as during a rollout, as one.
func (b *Board) rule(name string) *Rule {
	const other = "(other)"
	if _, known := b.rules[name]; !known {
		name = other
	}
	if _, known := b.rules[name]; !known {
		b.rules[other] = len(b.status.Rules)
		b.status.Rules = append(b.status.Rules, NewRule(other, nil))
	}
	return &b.status.Rules[b.rules[name]]
}

// Stored takes what the store holds or, if it could not be read, says why.
func (b *Board) Stored(stored state.Snapshot, open []Letter, err error) {
	reports, healed := Reports(stored), stored.Healed()
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		b.status.QueueError = b.redact(err.Error())
		return
	}
	b.status.DeadLetters = open
	b.status.Healed = healed
	b.status.QueueError = ""
	if b.read.IsZero() {
		b.history.inherit(reports, b.config.Kafka == nil)
	}
	b.stored = stored
	b.reports = reports
	b.read = time.Now()
}

// WorkerID is that of the board's own worker.
func (b *Board) WorkerID() string { return b.status.Worker }

// Reports returns all that were last read from the store, however old.
func (b *Board) Reports() []Report {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.reports
}

// Stopping notes that the worker takes in no more work.
func (b *Board) Stopping() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopping = true
}

// Blocked notes why the queue takes no more, or with nil that it does.
func (b *Board) Blocked(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.blocked = ""
	if err != nil {
		b.blocked = err.Error()
	}
}

// Serving notes that the worker has been given its share of a cache's work, which may be none.
func (b *Board) Serving(cache string) {
	b.Cache(cache, func(c *Cache) {
		c.Consuming = true
		c.awaySince = time.Time{}
		c.Error = ""
	})
}

// Deleted counts one call to a cache, for a first pass or a later one.
func (b *Board) Deleted(cache string, first bool, r retry.Report) {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.cache(cache)
	now := time.Now()
	if r.Err != nil {
		c.awaySince = cmp.Or(c.awaySince, now)
		c.Error = b.redact(r.Err.Error())
		return
	}
	c.awaySince = time.Time{}
	c.Error = ""
	if r.Retry {
		c.Retries += int64(len(r.Batch))
	}
	for name, done := range doneByRule(r) {
		rule := b.rule(name)
		passes := rule.Deletes[cache]
		tally := &passes.Again
		if first {
			tally = &passes.First
		}
		hits := int64(r.Result.Hits[name])
		tally.Hits += hits
		tally.Misses += max(done-hits, 0)
		rule.Deletes[cache] = passes
	}
	if first && !r.Retry {
		histogram := b.latency.WithLabelValues(cache)
		for _, committed := range r.Committed {
			if !committed.IsZero() {
				seconds := max(now.Sub(committed).Seconds(), 0) // the clocks may differ
				histogram.Observe(seconds)
				b.sample(now.Unix(), seconds)
				c.LateSeconds = seconds
				c.deletedAt = now
			}
		}
	}
}

func doneByRule(r retry.Report) map[string]int64 {
	done := map[string]int64{}
	for from, to := range sinks.RunsOfRules(r.Batch) {
		done[r.Batch[from].Rule] += int64(to - from)
	}
	for _, f := range r.Result.Failures {
		done[r.Batch[f.Index].Rule]--
	}
	return done
}

func (b *Board) sample(second int64, seconds float64) {
	samples := b.status.Latency
	if len(samples) == 0 || samples[len(samples)-1].Second != second {
		samples = append(samples[max(len(samples)-keptSamples, 0):], Sample{Second: second})
	}
	s := &samples[len(samples)-1]
	s.count++
	s.MeanSeconds += (seconds - s.MeanSeconds) / s.count
	s.MaxSeconds = max(s.MaxSeconds, seconds)
	b.status.Latency = samples
}
