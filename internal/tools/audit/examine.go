package audit

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// An Examination is what the row of one key says of it, under one rule.
type Examination struct {
	// Found says that there is one such row.
	Found bool
	// Judged says that the cached value could be compared with the row, and Stale that it differs, or that the row is gone.
	Judged, Stale bool
	// Differing are the columns in which it does, and Unnoticed those of them whose updates the rule passes over.
	Differing, Unnoticed []string
	// Excluded says that the rule's condition is false of the row.
	Excluded bool
	// Spelt, if set, is how the row spells the key instead.
	Spelt string
}

// Examine looks for the one row that a key names, and holds the key's copies against it. It waits for no delete.
func Examine(ctx context.Context, sys *system.System, rule *config.Rule, cache, key string, copies []sinks.Item) (e Examination, _ error) {
	source := sys.Source(rule.Source)
	catalog, lists := source.DB.(sources.Catalog)
	if source.Reader() == nil || !lists {
		return e, nil
	}
	tables, err := catalog.Names(ctx)
	if err != nil {
		return e, err
	}
	tables = slices.DeleteFunc(tables, func(t sources.Table) bool {
		return !slices.ContainsFunc(rule.Tables, t.Fits)
	})
	a := auditor{sys, source}
	place := rule.Spec.Caches[slices.Index(rule.Cache, cache)]
	var rowless *keymap.Template
	anyRow := false
	for _, table := range tables {
		for _, t := range source.Settings.Map.Templates(table) {
			if t.Rule != rule.Name {
				continue
			}
			texts, ok := t.Parse(key, place)
			if !ok {
				continue
			}
			rows, err := a.rowsNamed(ctx, t, texts)
			if err != nil {
				return e, err
			}
			if len(rows) == 0 {
				rowless = t
			}
			if len(rows) == 1 {
				if found, ok := a.examine(t, place, key, rows[0], copies); ok {
					return found, nil
				}
			}
			anyRow = anyRow || len(rows) > 0
		}
	}
	gone := rowless != nil && !anyRow && slices.ContainsFunc(copies, func(item sinks.Item) bool {
		return compare(rowless, item, nil, source.Settings.Location) == different
	})
	return Examination{Judged: gone, Stale: gone}, nil
}

var (
	integerText = regexp.MustCompile(`^-?[0-9]{1,20}$`)
	uuidText    = regexp.MustCompile("^" + sources.UUIDPattern + "$")
)

// rowsNamed returns up to two rows whose identity has some texts. It takes them for what they look like, and then for plain text.
func (a auditor) rowsNamed(ctx context.Context, t *keymap.Template, texts []string) (rows [][]sources.Value, err error) {
	var typed, plain []sources.Value
	for _, text := range texts {
		v := sources.Value{Kind: sources.Text, Text: text}
		plain = append(plain, v)
		switch {
		case integerText.MatchString(text):
			v.Kind = sources.Integer
		case sources.IsObjectID(text):
			v.Kind = sources.ObjectID
		case uuidText.MatchString(text):
			v.Kind = sources.UUID
		}
		typed = append(typed, v)
	}
	rows, err = sources.Collect(ctx, a.source.Reader(), queryOf(t), typed)
	if len(rows) > 0 {
		return rows, err
	}
	rows, failure := sources.Collect(ctx, a.source.Reader(), queryOf(t), plain)
	if failure != nil && err != nil {
		return nil, failure
	}
	return rows, nil
}

// examine reports false if the row has nothing to do with the key.
func (a auditor) examine(t *keymap.Template, place keymap.Cache, key string, row []sources.Value, copies []sinks.Item) (e Examination, ok bool) {
	keys, _ := t.Spell(row, place) // what has no key is the worker's gap
	alike := slices.IndexFunc(keys, func(k string) bool { return strings.EqualFold(k, strings.TrimRight(key, " ")) })
	switch {
	case slices.Contains(keys, key), alike >= 0 && t.IgnoreCase:
	case alike >= 0:
		e.Spelt = keys[alike]
	default:
		return e, false
	}
	e.Found = true
	e.Excluded = !t.Holds(row)
	for _, item := range copies {
		v := compare(t, item, row, a.source.Settings.Location)
		e.Judged = e.Judged || v >= equal
		e.Stale = e.Stale || v == different
		e.Differing = append(e.Differing, a.differing(t, item, row)...)
	}
	slices.Sort(e.Differing)
	e.Differing = slices.Compact(e.Differing)
	e.Unnoticed = slices.DeleteFunc(slices.Clone(e.Differing), func(column string) bool { return t.Notices(row, column) })
	return e, true
}

// differing compares a copy with each audited column by itself.
func (a auditor) differing(t *keymap.Template, item sinks.Item, row []sources.Value) (columns []string) {
	note := func(field int, only *keymap.Template) {
		if compare(only, item, row, a.source.Settings.Location) == different {
			columns = append(columns, t.Fields[field])
		}
	}
	for path, field := range t.Audit {
		note(field, &keymap.Template{Audit: map[string]int{path: field}})
	}
	for _, field := range t.Contains {
		note(field, &keymap.Template{Contains: []int{field}})
	}
	return columns
}
