package keymap

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap/template"
)

var braced = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}`)

// compileMatch reads a purge_match that names placeholders of its key, vars or
// parts of the table's name. It returns nil for a plain glob. Other braces, such
// as those of a cluster's hash tag, stay text.
func (r *rule) compileMatch(k *key) (*key, error) {
	literal := outline(k.text, k.Pattern != "")
	var template strings.Builder
	expands, end := false, 0
	for _, at := range braced.FindAllStringIndex(k.PurgeMatch, -1) {
		text := k.PurgeMatch[at[0]:at[1]]
		if !strings.Contains(literal, text) && (text == "{{" || text == "}}" || r.knows(k, text)) {
			template.WriteString(doubleBraces.Replace(k.PurgeMatch[end:at[0]]) + text)
			expands, end = true, at[1]
		}
	}
	if !expands {
		return nil, nil //nolint:nilnil // a plain glob needs no compiling
	}
	template.WriteString(doubleBraces.Replace(k.PurgeMatch[end:]))
	match := &key{Key: Key{Pattern: template.String()}}
	b := binder{rule: r, key: match}
	var err error
	match.text, err = b.template(match.Pattern)
	if err != nil {
		err = fmt.Errorf("purge_match: %w", err)
	}
	return match, err
}

var doubleBraces = strings.NewReplacer("{", "{{", "}", "}}")

// knows reports whether text in braces is a placeholder that means something for k.
func (r *rule) knows(k *key, text string) bool {
	segments, err := template.Parse(text)
	if err != nil {
		return false
	}
	name := segments[0].Name
	_, isVar := r.Vars[name]
	return isVar || strings.HasPrefix(name, "$") || slices.ContainsFunc(k.axes, func(a axis) bool { return a.name == name })
}

// outline returns the glob in which each placeholder is any text.
func outline(parts []part, wild bool) string {
	var pattern strings.Builder
	for _, p := range parts {
		switch {
		case p.name != "":
			pattern.WriteString("*")
		case wild:
			pattern.WriteString(p.text)
		default:
			pattern.WriteString(glob.Escape(p.text))
		}
	}
	return pattern.String()
}

var errNoMatch = errors.New("its purge_match fits none of its keys, and must not repeat the cache's prefix")

// matchShape returns the shape of a key's purge_match. One that can fit no key of
// the template would let a purge find nothing, and call that a success.
func (s shaper) matchShape(prefix string) (Shape, error) {
	k := s.key
	pattern := k.PurgeMatch
	if k.match != nil {
		pattern = outline(k.match.text, true)
	}
	switch {
	case !glob.Overlap(pattern, outline(k.text, k.Pattern != "")):
		return Shape{}, errNoMatch
	case k.match == nil:
		return globShape(glob.Escape(prefix) + pattern), nil
	}
	s.key = k.match
	shape, err := s.shape(prefix)
	if err != nil {
		err = fmt.Errorf("in its purge_match, %w", err)
	}
	return shape, err
}
