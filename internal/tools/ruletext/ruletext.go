// Package ruletext writes rules as a person would, with comments and tests.
package ruletext

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/invalidator/invalidator/keymap"
)

// A Rule is one of an SQL database, and what is to be said of it. Its Caches are not used.
type Rule struct {
	keymap.Rule
	// Source and Cache are written if they are set.
	Source, Cache string
	// Notes are comments on its key.
	Notes    []string
	Examples Examples
	tests    []test
}

// FreeName returns a name that none of some rules has.
func FreeName(name string, taken []Rule) string {
	free := name
	for n := 2; slices.ContainsFunc(taken, func(r Rule) bool { return r.Name == free }); n++ {
		free = fmt.Sprint(name, "-", n)
	}
	return free
}

// String returns r as an item of the list rules.
func (r Rule) String() string {
	var out strings.Builder
	line := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&out, "    %s: %s\n", name, value)
		}
	}
	list := func(name string, items []string) {
		if items != nil {
			fmt.Fprintf(&out, "    %s:\n      - %s\n", name, strings.Join(items, "\n      - "))
		}
	}
	fmt.Fprintf(&out, "  - name: %s\n", Scalar(r.Name))
	line("source", optional(r.Source))
	line("table", Scalar(r.Tables[0].String()))
	line("cache", optional(r.Cache))
	line("when", optional(r.When))
	line("only_changed", names(r.OnlyChanged))
	for _, note := range r.Notes {
		out.WriteString(Comment("    ", note))
	}
	line("keys", "["+strings.Join(each(r.Keys, Key), ", ")+"]")
	list("depends_on", each(r.DependsOn, func(d keymap.Dependency) string { return Dependency("table", d) }))
	list("tests", each(r.tests, test.String))
	return out.String()
}

func each[T any](items []T, write func(T) string) (texts []string) {
	for _, item := range items {
		texts = append(texts, write(item))
	}
	return texts
}

// Comment returns some text as lines of comment.
func Comment(indent, text string) string {
	var out strings.Builder
	for line := range strings.Lines(strings.ToValidUTF8(text, "?")) {
		line = strings.Map(func(r rune) rune {
			if r != '\t' && !unicode.IsGraphic(r) {
				return ' '
			}
			return r
		}, line)
		out.WriteString(strings.TrimRight(indent+"# "+line, " \t") + "\n")
	}
	return out.String()
}

var (
	bare     = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)
	keywords = strings.Fields("null true false yes no on off y n")
)

// Scalar returns text as YAML reads it back.
func Scalar(text string) string {
	if bare.MatchString(text) && !slices.Contains(keywords, strings.ToLower(text)) {
		return text
	}
	if strings.Contains(text, `"`) && strconv.Quote(text) == `"`+strings.ReplaceAll(text, `"`, `\"`)+`"` {
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	}
	return strconv.Quote(text)
}

func optional(text string) string {
	if text == "" {
		return ""
	}
	return Scalar(text)
}

func names(all []string) string {
	if all == nil {
		return ""
	}
	return "[" + strings.Join(each(all, Scalar), ", ") + "]"
}

// A mapping is written on one line, without the settings that are empty.
type mapping []string

func (m *mapping) add(name, value string) {
	if value != "" {
		*m = append(*m, Scalar(name)+": "+value)
	}
}

func (m mapping) String() string { return "{" + strings.Join(m, ", ") + "}" }

// Key returns an item of keys.
func Key(k keymap.Key) string {
	var m mapping
	if k.Pattern != "" {
		m.add("pattern", strconv.Quote(k.Pattern))
	} else {
		m.add("key", strconv.Quote(k.Key))
	}
	if k.IgnoreCase {
		m.add("ignore_case", "true")
	}
	m.add("purge_match", optional(k.PurgeMatch))
	if len(m) == 1 && k.Pattern == "" {
		return strconv.Quote(k.Key)
	}
	return m.String()
}

// Dependency returns an item of depends_on. Noun is table or collection.
func Dependency(noun string, d keymap.Dependency) string {
	m := link(noun, d.Link)
	if len(d.Through) > 0 {
		m.add("through", "["+strings.Join(each(d.Through, func(l keymap.Link) string { return link(noun, l).String() }), ", ")+"]")
	}
	m.add("only_changed", names(d.OnlyChanged))
	return m.String()
}

// link returns the settings of one step of a dependency.
func link(noun string, l keymap.Link) (m mapping) {
	switch {
	case l.Table.DB != "":
		m.add(noun, Scalar(l.Table.String()))
	case strings.Contains(l.Table.Name, "."):
		m.add(noun, Scalar("{$db}."+l.Table.Name))
	default:
		m.add(noun, optional(l.Table.Name))
	}
	var match mapping
	for _, its := range slices.Sorted(maps.Keys(l.Match)) {
		match.add(its, Scalar(l.Match[its]))
	}
	if match != nil {
		m.add("match", match.String())
	}
	m.add("ancestors", optional(l.Ancestors))
	m.add("descendants", optional(l.Descendants))
	m.add("only_changed", names(l.Counts))
	return m
}
