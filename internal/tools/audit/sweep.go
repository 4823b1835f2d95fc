package audit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// maxSuspects is how many are gathered before they are checked again.
const maxSuspects = 10_000

// A Sweep audits every row of some rules.
type Sweep struct {
	System *system.System
	// RowsPerSecond is its pace.
	RowsPerSecond int
	// Progress is told how many rows or keys of a stage are done, and about how many it has. That is -1 if it is not known.
	Progress func(stage string, done, all int)

	Report Report
	// unsettled is set once the worker has been waited for in vain.
	unsettled bool
	pace      *rate.Limiter
	// tables holds those of each source that has been asked.
	tables map[string][]sources.TableInfo
}

// tablesOf asks each source once, since all its rules need the same list.
func (s *Sweep) tablesOf(ctx context.Context, source *capture.Source) ([]sources.TableInfo, error) {
	if tables, known := s.tables[source.Name]; known {
		return tables, nil
	}
	tables, _, err := sources.Tables(ctx, source.DB)
	if err != nil {
		return nil, err
	}
	if s.tables == nil {
		s.tables = map[string][]sources.TableInfo{}
	}
	s.tables[source.Name] = tables
	return tables, nil
}

// Rule adds the audit of one rule to s.Report.
func (s *Sweep) Rule(ctx context.Context, rule *config.Rule) error {
	a := auditor{s.System, s.System.Source(rule.Source)}
	tables, err := s.tablesOf(ctx, a.source)
	if err != nil {
		return err
	}
	swept := false
	for _, table := range rule.TablesAmong(tables) {
		for _, t := range a.templates(table.Table) {
			if t.Rule != rule.Name {
				continue
			}
			swept = true
			if err := s.sweep(ctx, a, t); err != nil {
				return err
			}
		}
	}
	if !swept {
		return fmt.Errorf("rule %q has nothing to audit: its table is missing, or no audited key is made of plain columns", rule.Name)
	}
	if s.Report.Compared[rule.Name] == 0 {
		return fmt.Errorf("no cached value of rule %q %w", rule.Name, ErrNothingJudged)
	}
	return nil
}

// sweep audits all the rows of one template.
func (s *Sweep) sweep(ctx context.Context, a auditor, t *keymap.Template) error {
	s.Report.Compared[t.Rule] += 0 // so that the report names the rule in any case
	var suspects []suspect
	confirm := func() error {
		defer func() { suspects = nil }()
		return a.confirm(ctx, suspects, func(ctx context.Context) error { return s.settle(ctx, a) }, &s.Report)
	}
	err := s.eachPage(ctx, "auditing", a.source.Reader(), t, func(rows [][]sources.Value) error {
		found, err := s.page(ctx, a, t, rows)
		suspects = append(suspects, found...)
		if err != nil || len(suspects) < maxSuspects {
			return err
		}
		return confirm()
	})
	if err != nil {
		return err
	}
	return confirm()
}

// eachPage visits all the rows of a template's table at the sweep's pace, and shows its progress.
func (s *Sweep) eachPage(ctx context.Context, doing string, db sources.Reader, t *keymap.Template, visit func(rows [][]sources.Value) error) error {
	const burst = 1000
	if s.pace == nil {
		s.pace = rate.NewLimiter(rate.Limit(s.RowsPerSecond), burst)
	}
	stage := fmt.Sprintf("%s %s for %s", doing, t.Table, t.Name)
	estimate, _ := db.Estimate(ctx, t.Table) // the sweep reports a failure
	done := 0
	return db.Sweep(ctx, t.Table, t.Fields, func(rows [][]sources.Value) error {
		if err := visit(rows); err != nil {
			return err
		}
		done += len(rows)
		s.Progress(stage, done, max(int(estimate), done))
		return s.pace.WaitN(ctx, min(len(rows), burst))
	})
}

// page compares the cached keys of some rows, and returns those that differ.
func (s *Sweep) page(ctx context.Context, a auditor, t *keymap.Template, rows [][]sources.Value) (suspects []suspect, err error) {
	type keyed struct {
		subject
		row []sources.Value
	}
	byCache := map[string]map[string]keyed{}
	for _, row := range rows {
		for _, subject := range subjects(t, row) {
			if byCache[subject.cache] == nil {
				byCache[subject.cache] = map[string]keyed{}
			}
			byCache[subject.cache][subject.key] = keyed{subject, row}
		}
	}
	for cache, byKey := range byCache {
		items, err := a.sys.Cache(cache).Sink.Read(ctx, slices.Collect(maps.Keys(byKey)))
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			v, who := a.judge(byKey[item.Key].subject, item, byKey[item.Key].row)
			s.Report.count(t.Rule, v)
			if v == different {
				suspects = append(suspects, who)
			}
		}
	}
	return suspects, nil
}

// settle does not wait again for a worker that is not there: what it has left is stale.
func (s *Sweep) settle(ctx context.Context, a auditor) error {
	if !s.unsettled {
		if err := a.settle(ctx); !errors.Is(err, errUnsettled) {
			return err
		}
		s.unsettled = true
		s.System.Logger.Warn("the worker is stopped or behind, so keys that it has yet to delete count as stale", "source", a.source.Name)
	}
	return wait.For(ctx, time.Second)
}

// ErrNothingJudged ends the error of an audit that has read all the rows, and found no value to compare.
var ErrNothingJudged = errors.New("could be judged, so nothing is known of it")
