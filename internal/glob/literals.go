package glob

import "strings"

// A Literal is text that every key which fits a pattern holds.
type Literal struct {
	Place Place
	Text  string
}

// A Place says where in the key.
type Place uint8

// The places.
const (
	Start Place = iota
	Anywhere
	End
)

// Literals appends those of pattern. The first is always its prefix, even if that is empty.
func Literals(to []Literal, pattern string) []Literal {
	for place := Start; ; place = Anywhere {
		text, rest := cutLiteral(pattern)
		if rest == "" && place != Start {
			place = End
		}
		if text != "" || place == Start {
			to = append(to, Literal{place, text})
		}
		if rest == "" {
			return to
		}
		pattern, _ = matchByte(rest, 0) // passes over a wildcard or a class
	}
}

// Prefix returns the text with which every key that fits pattern starts.
func Prefix(pattern string) string {
	text, _ := cutLiteral(pattern)
	return text
}

func cutLiteral(pattern string) (text, rest string) {
	if end := strings.IndexAny(pattern, `*?[\`); end < 0 {
		return pattern, ""
	} else if pattern[end] != '\\' {
		return pattern[:end], pattern[end:]
	}
	var unescaped []byte
	for pattern != "" && strings.IndexByte("*?[", pattern[0]) < 0 {
		var c byte
		c, pattern = literal(pattern)
		unescaped = append(unescaped, c)
	}
	return string(unescaped), pattern
}
