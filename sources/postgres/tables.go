package postgres

import (
	"context"
	"fmt"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/plan"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// Names implements sources.Catalog.
func (s *Source) Names(ctx context.Context) (names []sources.Table, _ error) {
	c, err := s.catalog.Read(ctx, s.watched())
	if err != nil {
		return nil, err
	}
	for _, t := range c.Tables {
		names = append(names, t.Name)
	}
	return names, nil
}

// Inspect implements sources.Catalog. An array or a JSON column has the kind List.
func (s *Source) Inspect(ctx context.Context, names []sources.Table) (tables []sources.TableInfo, faults map[sources.Table]sources.Problem, _ error) {
	p, err := s.plan(ctx, names)
	if err != nil {
		return nil, nil, err
	}
	faults = map[sources.Table]sources.Problem{}
	for _, t := range p.Tables {
		if kind := t.Root().Kind; kind == catalog.View || kind == catalog.Foreign {
			faults[t.Name] = sources.Problem{What: t.Name.String() + " is a view or a foreign table, and has no rows in the log", Remedy: "write rules for the tables under it"}
			continue
		}
		tables = append(tables, p.Describe(t))
		if fault := p.FaultOf(t); fault.What != "" {
			faults[t.Name] = fault
		}
	}
	return tables, faults, nil
}

// Advise implements sources.Advisor.
func (s *Source) Advise(ctx context.Context) (problems []sources.Problem, _ error) {
	p, err := s.plan(ctx, s.watched())
	if err != nil {
		return nil, err
	}
	for _, t := range p.Tables {
		problems = append(problems, p.AdviceOn(t)...)
	}
	others, err := s.otherReaders(ctx)
	return append(problems, others...), err
}

// Preparations implements sources.Preparer.
func (s *Source) Preparations(ctx context.Context) ([]string, error) {
	p, err := s.plan(ctx, s.watched())
	if err != nil {
		return nil, err
	}
	return p.Statements(), nil
}

// plan judges some tables as they are now.
func (s *Source) plan(ctx context.Context, tables []sources.Table) (plan.Plan, error) {
	c, err := s.catalog.Read(ctx, tables)
	if err != nil {
		return plan.Plan{}, err
	}
	pulse, err := server.ReadPulse(ctx, s.db)
	return s.planFor(c.Catalog, pulse), err
}

func (s *Source) planFor(c *catalog.Catalog, pulse server.Pulse) plan.Plan {
	return plan.Plan{Catalog: c, Name: s.opts.Publication, Watches: s.opts.Watches, ServerVersion: pulse.Version}
}

// needPublication fails, with the statements that make it, if there is none.
func (s *Source) needPublication(ctx context.Context) error {
	p, err := s.plan(ctx, s.watched())
	if err != nil || p.Publication.Exists {
		return err
	}
	return fmt.Errorf("the publication %s does not exist; %s", p.Name, p.Remedy())
}
