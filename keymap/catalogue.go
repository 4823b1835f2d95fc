package keymap

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// A catalogue is a sources.Schema of tables as a Reader describes them.
type catalogue struct {
	all    []sources.TableInfo
	byName map[sources.Table]*sources.TableInfo
}

func newCatalogue(tables []sources.TableInfo) *catalogue {
	c := &catalogue{all: tables, byName: make(map[sources.Table]*sources.TableInfo, len(tables))}
	for i := range tables {
		c.byName[tables[i].Table] = &tables[i]
	}
	return c
}

func (c *catalogue) Tables(pattern sources.Table) (tables []sources.Table) {
	if !isGlob(pattern) {
		if c.byName[pattern] != nil {
			tables = append(tables, pattern)
		}
		return tables
	}
	for _, t := range c.all {
		if fits(pattern, t.Table) {
			tables = append(tables, t.Table)
		}
	}
	return tables
}

func (c *catalogue) ForeignKeys(child sources.Table) []sources.ForeignKey {
	if t := c.byName[child]; t != nil {
		return t.ForeignKeys
	}
	return nil
}

func (c *catalogue) PrimaryKey(t sources.Table) string {
	if info := c.byName[t]; info != nil && len(info.Keys) > 0 && len(info.Keys[0]) == 1 {
		return info.Keys[0][0]
	}
	return ""
}

// ExactKinds knows only of integers.
func (c *catalogue) ExactKinds(t sources.Table, column string) []sources.Kind {
	isInteger := func(have sources.Column) bool {
		return strings.EqualFold(have.Name, column) && have.Kind == sources.Integer
	}
	if info := c.byName[t]; info != nil && slices.ContainsFunc(info.Columns, isInteger) {
		return []sources.Kind{sources.Integer}
	}
	return nil
}
