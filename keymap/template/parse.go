// Package template is the language of keys: its syntax, its filters, and the forms of the
// texts that those can give. It knows nothing of rules or rows.
package template

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A Segment is literal text or, if Name is set, a placeholder.
type Segment struct {
	Text  string
	Name  string
	Calls []Call
}

// A Call is a filter as it was written.
type Call struct {
	Name string
	Args []string
}

var placeholderName = regexp.MustCompile(`^\$?[^\s{}|'".$][^{}|'".]*(\.(\$(id|ref|db)|[^{}|'".$][^{}|'".]*))*$`)

// Parse cuts a template into segments.
func Parse(template string) ([]Segment, error) {
	var segments []Segment
	var text strings.Builder
	endText := func() {
		if text.Len() > 0 {
			segments = append(segments, Segment{Text: text.String()})
			text.Reset()
		}
	}
	for rest := template; rest != ""; {
		switch {
		case strings.HasPrefix(rest, "{{"), strings.HasPrefix(rest, "}}"):
			text.WriteByte(rest[0])
			rest = rest[2:]
		case rest[0] == '}':
			return nil, errors.New("a } closes nothing; write }} for a literal brace")
		case rest[0] == '{':
			endText()
			s, after, err := parsePlaceholder(rest[1:])
			if err != nil {
				return nil, err
			}
			segments = append(segments, s)
			rest = after
		default:
			text.WriteByte(rest[0])
			rest = rest[1:]
		}
	}
	endText()
	return segments, nil
}

var errUnclosed = errors.New("a { is not closed; write {{ for a literal brace")

// parsePlaceholder reads up to and including the closing brace.
func parsePlaceholder(rest string) (s Segment, after string, err error) {
	s.Name, rest, err = cutAtAny(rest, "|}")
	if err != nil {
		return s, "", err
	}
	if !placeholderName.MatchString(s.Name) {
		return s, "", fmt.Errorf("{%s} names no column or path; write {{ and }} for literal braces", s.Name)
	}
	for rest[0] == '|' {
		var c Call
		c.Name, rest, err = cutAtAny(rest[1:], ":|}")
		if err != nil {
			return s, "", err
		}
		// Only a filter of two arguments gives the comma a meaning.
		ends := "|}"
		if filters[c.Name].args > 1 {
			ends += ","
		}
		for (rest[0] == ':' && c.Args == nil) || rest[0] == ',' {
			var arg string
			arg, rest, err = parseArgument(rest[1:], ends)
			if err != nil {
				return s, "", err
			}
			c.Args = append(c.Args, arg)
		}
		s.Calls = append(s.Calls, c)
	}
	return s, rest[1:], nil
}

func parseArgument(rest, ends string) (arg, after string, err error) {
	rest = strings.TrimLeft(rest, " ")
	isQuoted := strings.HasPrefix(rest, "'") || strings.HasPrefix(rest, `"`)
	if !isQuoted {
		return cutAtAny(rest, ends)
	}
	arg, rest, closed := strings.Cut(rest[1:], rest[:1])
	if !closed {
		return "", "", errors.New("a quote is not closed")
	}
	extra, after, err := cutAtAny(rest, ends)
	if extra != "" {
		err = fmt.Errorf("%q follows a quoted argument", extra)
	}
	return arg, after, err
}

// cutAtAny returns the trimmed text before the first of ends, and the rest from there.
func cutAtAny(s, ends string) (before, from string, err error) {
	i := strings.IndexAny(s, ends)
	if i < 0 {
		return "", "", errUnclosed
	}
	return strings.TrimSpace(s[:i]), s[i:], nil
}

var braces = strings.NewReplacer("{", "{{", "}", "}}")

// Escape returns the template that gives just some text.
func Escape(text string) string { return braces.Replace(text) }
