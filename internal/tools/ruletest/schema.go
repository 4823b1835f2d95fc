package ruletest

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// A test has no database to name foreign keys, so any two tables are joined by one of
// anyColumn, which always holds anyValue. No key can be spelt from that.
const anyColumn = "(foreign key)"

var anyValue = sources.Value{Kind: sources.Float, Text: "1"}

// link ends the rows of a change with anyColumn.
func link(c *sources.Change) {
	c.Linked = []string{anyColumn}
	for _, row := range []*[]sources.Value{&c.Before, &c.After} {
		if *row != nil {
			*row = append(*row, anyValue)
		}
	}
}

// A schema has every table that it is asked about by name.
type schema struct {
	tables  []sources.Table
	columns bool
}

func (s *schema) Tables(pattern sources.Table) []sources.Table {
	if strings.Contains(pattern.String(), "*") {
		return nil
	}
	if !slices.Contains(s.tables, pattern) {
		s.tables = append(s.tables, pattern)
	}
	return []sources.Table{pattern}
}

func (s *schema) ForeignKeys(sources.Table) (keys []sources.ForeignKey) {
	for _, t := range s.tables {
		keys = append(keys, sources.ForeignKey{Columns: []string{anyColumn}, Parent: t, Refers: []string{anyColumn}})
	}
	return keys
}

func (s *schema) PrimaryKey(sources.Table) string { return anyColumn }

func (s *schema) ExactKinds(_ sources.Table, column string) []sources.Kind {
	if !s.columns && column != "_id" {
		return nil
	}
	return []sources.Kind{sources.Integer, sources.Text, sources.Binary, sources.ObjectID, sources.UUID}
}
