package keymap

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sources"
)

// Observe adds to known which closed kinds of value some rows of a table hold, where no type says so.
func (m *Map) Observe(known *Columns, t sources.Table, rows ...[]sources.Value) {
	watch, _ := m.Watches().For(t)
	for _, r := range m.rules {
		if !r.covers(t) {
			continue
		}
		for _, k := range r.keys {
			for _, a := range k.axes {
				i := slices.Index(watch.Fields, a.name)
				for _, row := range rows {
					if a.from == fromRow && i >= 0 && row != nil {
						known.see(r.Name, a.name, append([]sources.Value{row[i]}, row[i].Items...)...)
					}
				}
			}
		}
	}
}

func (c *Columns) see(rule, name string, values ...sources.Value) {
	for _, v := range values {
		if (column{Kind: v.Kind}).form().Free || slices.Contains(c.seen[rule][name], v.Kind) {
			continue
		}
		if c.seen == nil {
			c.seen = map[string]map[string][]sources.Kind{}
		}
		if c.seen[rule] == nil {
			c.seen[rule] = map[string][]sources.Kind{}
		}
		c.seen[rule][name] = append(c.seen[rule][name], v.Kind)
	}
}

// seenForm returns the form of the values that a placeholder has been seen to give. It is free if there are none.
func (c *Columns) seenForm(rule string, k *key, p part) template.Form {
	if p.cached || p.axis < 0 {
		return template.FreeForm
	}
	var patterns []string
	for _, kind := range c.seen[rule][k.axes[p.axis].name] {
		f := column{Kind: kind}.form()
		for _, step := range p.filters {
			f = f.Through(step)
		}
		if !f.Free {
			patterns = append(patterns, f.Regexp())
		}
	}
	if len(patterns) == 0 {
		return template.FreeForm
	}
	return template.Fitting(strings.Join(patterns, "|"))
}
