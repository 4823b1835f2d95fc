package postgres

import (
	"context"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
)

// An inspector is the sources.Catalog and the sources.Preparer of a database.
type inspector struct{ *database }

// Names implements sources.Catalog.
func (in inspector) Names(ctx context.Context) (names []sources.Table, _ error) {
	c, err := in.catalog.Read(ctx, in.watched())
	if err != nil {
		return nil, err
	}
	for _, t := range c.Tables {
		names = append(names, t.Name)
	}
	return names, nil
}

// Inspect implements sources.Catalog. An array or a JSON column has the kind List.
func (in inspector) Inspect(ctx context.Context, names []sources.Table) (tables []sources.TableInfo, faults map[sources.Table]sources.Problem, _ error) {
	p, err := in.plan(ctx, names)
	if err != nil {
		return nil, nil, err
	}
	faults = map[sources.Table]sources.Problem{}
	for _, t := range p.Tables {
		if kind := t.Root().Kind; kind == catalog.View || kind == catalog.Foreign {
			faults[t.Name] = sources.Problem{
				What:   t.Name.String() + " is a view or a foreign table, and has no rows in the log",
				Remedy: "write rules for the tables under it",
			}
			continue
		}
		tables = append(tables, p.Describe(t))
		if fault := p.FaultOf(t); fault.What != "" {
			faults[t.Name] = fault
		}
	}
	return tables, faults, nil
}

// Preparations implements sources.Preparer.
func (in inspector) Preparations(ctx context.Context) ([]string, error) {
	p, err := in.plan(ctx, in.watched())
	if err != nil {
		return nil, err
	}
	return p.Statements(), nil
}
