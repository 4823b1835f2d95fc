package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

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
	// Progress is told of each table's estimated size, and then of the rows done.
	Progress func(expected, done int64)

	Report Report
	// unsettled is set once the worker has been waited for in vain.
	unsettled bool
}

// Rule adds the audit of one rule to s.Report.
func (s *Sweep) Rule(ctx context.Context, rule *config.Rule) error {
	a := auditor{s.System, s.System.Source(rule.Source)}
	tables, _, err := sources.Tables(ctx, a.source.DB)
	if err != nil {
		return err
	}
	swept := false
	for _, table := range tables {
		for _, t := range a.templates(table.Table) {
			if t.Rule == rule.Name {
				rows, _ := a.source.Reader().Estimate(ctx, table.Table) // the sweep reports a failure
				s.Progress(rows, 0)
				swept = true
				err = s.sweep(ctx, a, t)
				if err != nil {
					return err
				}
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

func (s *Sweep) sweep(ctx context.Context, a auditor, t *keymap.Template) error {
	s.Report.Compared[t.Rule] += 0
	pace := rate.NewLimiter(rate.Limit(s.RowsPerSecond), 1000)
	var suspects []suspect
	confirm := func() error {
		defer func() { suspects = nil }()
		return a.confirm(ctx, suspects, func(ctx context.Context) error { return s.settle(ctx, a) }, &s.Report)
	}
	err := a.source.Reader().Sweep(ctx, t.Table, t.Fields, func(rows [][]sources.Value) error {
		found, err := s.page(ctx, a, t, rows)
		suspects = append(suspects, found...)
		if err == nil && len(suspects) >= maxSuspects {
			err = confirm()
		}
		s.Progress(0, int64(len(rows)))
		return cmp.Or(err, pace.WaitN(ctx, min(len(rows), pace.Burst())))
	})
	if err != nil {
		return err
	}
	return confirm()
}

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
