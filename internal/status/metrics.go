package status

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/sources"
)

// Labels come from the configuration or from a fixed list, never from rows.
var (
	buildInfo  = describe("build_info", "Always 1.", "version")
	configInfo = describe("config_info", "Always 1; workers that run the same configuration have the same digest.", "digest")
	problems   = describe("problems", "Problems of the whole deployment; the same on every replica.", "kind")

	retained  = describe("source_history_seconds", "Span of the log that is older than the saved position.", "source")
	held      = describe("source_held_bytes", "Size of the log that PostgreSQL keeps for the source's slot.", "source")
	capturing = describe("source_capturing", "1 if this worker is the one that captures the source.", "source")
	streaming = describe("source_streaming", "1 if it is also connected.", "source")
	sourceLag = describe("source_lag_seconds", "Age of the newest part of the log that was read; 0 when caught up or on standby.", "source")
	changes   = describe("changes_total", "Changes read from watched tables.", "source")

	queueLag = describe("queue_lag_records", "Records whose last delete is not done.", "cache")
	waiting  = describe("cache_waiting_seconds", "How long deletes have been waiting for the whole cache; 0 if they are not.", "cache")
	nodes    = describe("cache_nodes", "Nodes of the cache, up or down.", "cache", "state")
	deletes  = describe("deletes_total", "Deletes done; pass is first or again, and result hit or miss.", "rule", "cache", "pass", "result")
	retries  = describe("retries_total", "Deletes that were tried again after a failure.", "cache")
	buried   = describe("dead_lettered_total", "Deletes that were given up.", "cache")

	covered     = describe("cache_covered_ratio", "The share of a sample of a cache's keys that some rule covers.", "cache")
	deadLetters = describe("dead_letters", "Open dead letters; type is gap, failed, refused, record or damaged.", "type")
	gaps        = describe("gaps_total", "Gaps raised, ignored ones too.", "kind")
	audited     = describe("audited_total", "Cached values compared with their rows; result is fresh or stale.", "rule", "result")
	staleRatio  = describe("audit_stale_ratio", "Share of the audited values that were stale, since the process started.", "rule")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("invalidator_"+name, help, labels, nil)
}

func newLatency() *prometheus.HistogramVec {
	return prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "invalidator_commit_to_delete_seconds",
		Help:    "Time from the oldest commit of a batch to its first delete.",
		Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300},
	}, []string{"cache"})
}

// Describe implements prometheus.Collector. It describes nothing, which makes the
// Board unchecked: some series appear only later.
func (*Board) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (b *Board) Collect(out chan<- prometheus.Metric) {
	b.latency.Collect(out)
	s := b.Snapshot()
	c := collector(out)
	c.gauge(buildInfo, 1, s.Version)
	c.gauge(configInfo, 1, s.ConfigDigest)
	found := map[Kind]float64{}
	for _, p := range s.Problems {
		found[p.Kind]++
	}
	for _, kind := range Kinds() {
		c.gauge(problems, found[kind], string(kind))
	}
	for cache, records := range s.Backlogs {
		c.gauge(queueLag, float64(records), cache)
	}
	for _, source := range s.Sources {
		switch r := source.Retention; {
		case r == nil:
		case r.HeldBytes != nil:
			c.gauge(held, float64(*r.HeldBytes), source.Name)
		default:
			c.gauge(retained, r.Seconds, source.Name)
		}
		c.flag(capturing, source.captures(), source.Name)
		c.flag(streaming, source.State == Streaming, source.Name)
		c.gauge(sourceLag, source.LagSeconds, source.Name)
		c.counter(changes, source.Changes, source.Name)
	}
	for _, cache := range s.Caches {
		c.cache(cache)
	}
	byKind := map[sources.GapKind]int64{}
	for _, r := range s.Rules {
		c.rule(r, len(s.Rules) <= maxIdleRules)
		for kind, n := range r.Gaps {
			byKind[kind] += n
		}
	}
	for _, kind := range sources.GapKinds() {
		c.counter(gaps, byKind[kind], string(kind))
	}
	open := map[deadletter.Type]float64{deadletter.Gap: 0, deadletter.Failed: 0, deadletter.Refused: 0, deadletter.Record: 0, deadletter.Damaged: 0}
	for _, l := range s.DeadLetters {
		open[l.Type]++
	}
	for t, n := range open {
		c.gauge(deadLetters, n, string(t))
	}
}

type collector chan<- prometheus.Metric

func (c collector) cache(cache Cache) {
	down := cache.down()
	c.gauge(nodes, float64(len(cache.Nodes)-down), cache.Name, "up")
	c.gauge(nodes, float64(down), cache.Name, "down")
	c.gauge(waiting, cache.WaitingSeconds, cache.Name)
	if sample := cache.Coverage; sample.Sampled > 0 {
		c.gauge(covered, float64(sample.Covered)/float64(sample.Sampled), cache.Name)
	}
	c.counter(retries, cache.Retries, cache.Name)
	c.counter(buried, cache.Buried, cache.Name)
}

// maxIdleRules is how many may have series that are 0. A scrape takes about a kilobyte of memory for each series.
const maxIdleRules = 1000

func (c collector) rule(r Rule, withZeros bool) {
	for cache, p := range r.Deletes {
		if p == (Passes{}) && !withZeros {
			continue
		}
		for pass, tally := range map[string]Tally{"first": p.First, "again": p.Again} {
			c.counter(deletes, tally.Hits, r.Name, cache, pass, "hit")
			c.counter(deletes, tally.Misses, r.Name, cache, pass, "miss")
		}
	}
	if all := r.Fresh + r.Stale; all > 0 {
		c.counter(audited, r.Fresh, r.Name, "fresh")
		c.counter(audited, r.Stale, r.Name, "stale")
		c.gauge(staleRatio, float64(r.Stale)/float64(all), r.Name)
	}
}

func (c collector) gauge(d *prometheus.Desc, value float64, labels ...string) {
	c <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
}

func (c collector) flag(d *prometheus.Desc, on bool, labels ...string) {
	if on {
		c.gauge(d, 1, labels...)
	} else {
		c.gauge(d, 0, labels...)
	}
}

func (c collector) counter(d *prometheus.Desc, value int64, labels ...string) {
	c <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(value), labels...)
}
