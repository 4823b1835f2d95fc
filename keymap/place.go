package keymap

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// The name of a table that a rule reads may hold parts of the name of its own.

const sameDB = "{$db}"

var placeInName = regexp.MustCompile(`\{\$[^{}]*\}`)

// placeAxis returns the axis of $db, $table or a capture.
func (r *rule) placeAxis(name string) (axis, error) {
	switch name {
	case "$db":
		return axis{name: name, from: fromDB}, nil
	case "$table":
		return axis{name: name, from: fromTable}, nil
	}
	n, err := strconv.Atoi(name[1:])
	if err != nil || n < 1 {
		return axis{}, fmt.Errorf("there is no {%s}; there are {$db}, {$table} and {$1}", name)
	}
	for _, t := range r.Tables {
		if strings.Count(t.String(), "*") < n {
			return axis{}, fmt.Errorf("{%s} needs %d * in the name %s", name, n, t)
		}
	}
	return axis{name: name, from: fromCapture, index: n - 1}, nil
}

// place returns the value of an axis that comes from the table's name.
func (b *bound) place(a axis) string {
	switch a.from {
	case fromDB:
		return b.table.DB
	case fromTable:
		return b.table.Name
	default:
		return b.captures[a.index]
	}
}

// checkName refuses the name of a table that could not be queried.
func (r *rule) checkName(t sources.Table, mayBeGlob bool) error {
	for _, braced := range placeInName.FindAllString(t.String(), -1) {
		if _, err := r.placeAxis(braced[1 : len(braced)-1]); err != nil {
			return err
		}
	}
	switch rest := placeInName.ReplaceAllString(t.String(), ""); {
	case t.Name == "":
		return errors.New("the name is missing")
	case strings.ContainsAny(rest, "{}"):
		return errors.New("a name can hold only {$db}, {$table} and {$1}, not the values of a row")
	case strings.Contains(rest, "*") && !mayBeGlob:
		return errors.New("it is queried, so it must be one table; write {$1} for what the rule's first * matched")
	}
	return nil
}

// spell returns what a name that has passed checkName means for the rows of b's table.
func (b *bound) spell(t sources.Table) sources.Table {
	fill := func(braced string) string {
		a, _ := b.placeAxis(braced[1 : len(braced)-1])
		return b.place(a)
	}
	return sources.Table{DB: placeInName.ReplaceAllStringFunc(t.DB, fill), Name: placeInName.ReplaceAllStringFunc(t.Name, fill)}
}

// patterns returns the globs for all that a name can mean under a rule.
func (r *rule) patterns(t sources.Table) (patterns []sources.Table) {
	for _, own := range r.Tables {
		b, _ := (&rule{Rule: Rule{Tables: []sources.Table{own}}}).bind(own, nil) // each * matches itself
		patterns = append(patterns, b.spell(t))
	}
	return patterns
}

func isGlob(t sources.Table) bool { return strings.Contains(t.String(), "*") }
