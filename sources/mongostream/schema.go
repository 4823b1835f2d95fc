package mongostream

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// A schema is a sources.Schema. Each change to it gives a new pointer, to the same map.
type schema struct {
	// bytewise holds the watched collections, and whether each is known to compare texts by their bytes.
	bytewise map[sources.Table]bool
}

func (c schema) with(t sources.Table) *schema {
	c.bytewise[t] = false
	return &c
}

func (c schema) without(t sources.Table) *schema {
	delete(c.bytewise, t)
	return &c
}

// Tables takes a plain name to exist, since a query of an absent collection only finds nothing.
func (c *schema) Tables(pattern sources.Table) (tables []sources.Table) {
	if !pattern.IsGlob() {
		return []sources.Table{pattern}
	}
	for t := range c.bytewise {
		if t.Fits(pattern) {
			tables = append(tables, t)
		}
	}
	slices.SortFunc(tables, func(a, b sources.Table) int { return strings.Compare(a.String(), b.String()) })
	return tables
}

func (*schema) ForeignKeys(sources.Table) []sources.ForeignKey { return nil }

func (*schema) PrimaryKey(sources.Table) string { return "_id" }

// ExactKinds knows only of _id, since any other field may be an array with more elements.
func (c *schema) ExactKinds(t sources.Table, field string) []sources.Kind {
	if field != "_id" {
		return nil
	}
	kinds := []sources.Kind{sources.Integer, sources.ObjectID, sources.UUID, sources.Binary}
	if c.bytewise[t] {
		kinds = append(kinds, sources.Text)
	}
	return kinds
}
