package audit

import (
	"context"
	"math/rand/v2"
	"slices"

	"golang.org/x/time/rate"

	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// samplesPerSecond bounds the load that a source's audit puts on its servers.
const samplesPerSecond = 20

// A sampler audits some of the rows that have just changed.
type sampler struct {
	auditor
	board   *status.Board
	pace    *rate.Limiter
	tables  map[sources.Table]audited // Offer's alone
	samples chan subject
}

type audited struct {
	templates []*keymap.Template
	// fields are those of the source's rows.
	fields []string
}

// Audits reports whether any key of a rule is audited.
func Audits(r *config.Rule) bool {
	return slices.ContainsFunc(r.Keys, func(k config.Key) bool { return k.Audit != nil })
}

// NewSampler returns a sampler that counts on board, or nil if the source has nothing to audit.
func NewSampler(sys *system.System, source *capture.Source, board *status.Board) capture.Observer {
	if !slices.ContainsFunc(sys.Config.Rules, func(r *config.Rule) bool { return r.Source == source.Name && Audits(r) }) {
		return nil
	}
	return &sampler{
		auditor: auditor{sys, source},
		board:   board,
		pace:    rate.NewLimiter(samplesPerSecond, samplesPerSecond),
		tables:  map[sources.Table]audited{},
		samples: make(chan subject, 200),
	}
}

// Offer takes a few of the changes. It never blocks.
func (s *sampler) Offer(changes []sources.Change) {
	if len(changes) == 0 {
		return
	}
	start := rand.N(len(changes))
	for i := range min(len(changes), samplesPerSecond) {
		c := &changes[(start+i)%len(changes)]
		table, known := s.tables[c.Table]
		if !known {
			watch, _ := s.source.Settings.Map.Watches().For(c.Table)
			table = audited{s.templates(c.Table), watch.Fields}
			s.tables[c.Table] = table
		}
		if len(table.templates) > 0 && s.pace.Allow() {
			s.take(table, c)
		}
	}
}

// take queues the keys of one change as samples, unless the queue is full.
func (s *sampler) take(table audited, c *sources.Change) {
	logged := c.After
	if logged == nil {
		logged = c.Before
	}
	for _, t := range table.templates {
		row := make([]sources.Value, len(t.Fields))
		for i, name := range t.Fields {
			if at := slices.Index(table.fields, name); at >= 0 {
				row[i] = logged[at]
			}
		}
		for _, subject := range subjects(t, row) {
			select {
			case s.samples <- subject:
			default:
			}
		}
	}
}

// Run audits the samples until ctx ends.
func (s *sampler) Run(ctx context.Context) {
	for {
		var round []subject
		select {
		case first := <-s.samples:
			round = append(round, first)
		case <-ctx.Done():
			return
		}
		for range len(s.samples) {
			round = append(round, <-s.samples)
		}
		if r, err := s.audit(ctx, round); err == nil {
			s.report(ctx, r)
		} else if ctx.Err() == nil {
			s.sys.Logger.Warn("the audit skips some samples", "source", s.source.Name, "error", err)
		}
	}
}

// audit compares some samples with their rows, once their last deletes are done.
func (s *sampler) audit(ctx context.Context, round []subject) (Report, error) {
	r := NewReport()
	if err := s.settle(ctx); err != nil {
		return r, err
	}
	var suspects []suspect
	seen := map[[2]string]bool{}
	for _, subject := range round {
		if id := [2]string{subject.cache, subject.key}; !seen[id] {
			seen[id] = true
			more, err := s.look(ctx, subject, r)
			if err != nil {
				return r, err
			}
			suspects = append(suspects, more...)
		}
	}
	err := s.confirm(ctx, suspects, s.settle, &r)
	return r, err
}

// report counts what was found, and has stale keys deleted.
func (s *sampler) report(ctx context.Context, report Report) {
	for rule, n := range report.Compared {
		s.board.Rule(rule, func(r *status.Rule) { r.Audited(n-report.StaleOf(rule), report.StaleOf(rule), 0) })
	}
	for rule, passed := range report.PassedOver {
		s.board.Rule(rule, func(r *status.Rule) {
			r.Audited(0, 0, passed[unknown.why()]+passed[notJSON.why()]+passed[opaque.why()])
		})
	}
	for _, f := range report.Stale {
		s.sys.Logger.Warn("the audit found a stale key, and deletes it", "source", s.source.Name, "rule", f.Rule, "cache", f.Cache)
		deletes := map[string][]sinks.Delete{f.Cache: {{Key: f.Key, Rule: f.Rule, Node: f.Node}}}
		_ = s.sys.Queue.Publish(ctx, queue.Batch{Deletes: deletes, Done: func() {}}) // fails only at a stop
	}
}
