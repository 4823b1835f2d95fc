package cascade

import (
	"context"
	"errors"
	"slices"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// matchKeys returns for each tuple a text that is the same for those which e takes as equal.
func (tr *Tracker) matchKeys(ctx context.Context, e *schema.Edge, tuples [][]sources.Value) ([]string, error) {
	keys := make([]string, len(tuples))
	for i, name := range e.Columns {
		values := make([]sources.Value, len(tuples))
		for n, tuple := range tuples {
			values[n] = tuple[i]
		}
		if c, _ := e.ChildDef.Column(name); c.IsText() && !c.HasLabels() {
			if err := tr.weigh(ctx, e.Child, c, values); err != nil {
				tr.opts.Logger.Warn("cannot compare texts", "table", e.Child.String(), "column", name, "error", err)
				return nil, errors.New("the server cannot compare its texts")
			}
		}
		for n := range values {
			keys[n] += identify(values[n : n+1])
		}
	}
	return keys, nil
}

// A weighed text is one in a column.
type weighed struct {
	table        sources.Table
	column, text string
}

// weigh replaces each text by its weight in the collation of a column, which only the server knows.
func (tr *Tracker) weigh(ctx context.Context, t sources.Table, c ddl.Column, values []sources.Value) error {
	weights := tr.weights
	var unweighed []string
	for _, v := range values {
		if _, known := weights[weighed{t, c.Name, v.Text}]; !known && v.Text != "" {
			unweighed = append(unweighed, v.Text)
		}
	}
	for texts := range slices.Chunk(unweighed, perQuery) {
		row, err := tr.opts.Server.Weigh(ctx, t, c.Name, texts)
		if err != nil {
			return err
		}
		for i, text := range texts {
			weights[weighed{t, c.Name, text}] = row[i]
		}
	}
	for i, v := range values {
		values[i].Text = weights[weighed{t, c.Name, v.Text}]
	}
	return nil
}
