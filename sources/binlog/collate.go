package binlog

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/text/sqltext"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// matchKeys returns for each tuple a text that is the same for those which e takes as equal.
func (s *session) matchKeys(e *edge, tuples [][]sources.Value) ([]string, error) {
	keys := make([]string, len(tuples))
	for i, name := range e.Columns {
		values := make([]sources.Value, len(tuples))
		for n, tuple := range tuples {
			values[n] = tuple[i]
		}
		if c, _ := e.def.Column(name); c.IsText() && !c.HasLabels() {
			if err := s.weigh(e.child, c, values); err != nil {
				s.opts.Logger.Warn("cannot compare texts", "table", e.child.String(), "column", name, "error", err)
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
func (s *session) weigh(t sources.Table, c ddl.Column, values []sources.Value) error {
	weights := s.past.weights
	var unweighed []any
	for _, v := range values {
		if _, known := weights[weighed{t, c.Name, v.Text}]; !known && v.Text != "" {
			unweighed = append(unweighed, v.Text)
		}
	}
	// The empty subquery lends its collation.
	weight := fmt.Sprintf("WEIGHT_STRING(RTRIM(COALESCE((SELECT %s FROM %s WHERE FALSE), ?)))", sqltext.Quote(c.Name), quoteTable(t))
	for texts := range slices.Chunk(unweighed, perQuery) {
		row, err := textRow(s.ctx, s.db, "SELECT "+strings.Join(slices.Repeat([]string{weight}, len(texts)), ", "), texts...)
		if err != nil {
			return err
		}
		for i, text := range texts {
			weights[weighed{t, c.Name, text.(string)}] = row[i]
		}
	}
	for i, v := range values {
		values[i].Text = weights[weighed{t, c.Name, v.Text}]
	}
	return nil
}
