package sqltext

import (
	"regexp"
	"strings"
)

var dollarQuote = regexp.MustCompile(`^\$(?:[\pL_][\pL\d_]*)?\$`)

// nextOfPostgres cuts the first token from s, or a comment, whose Kind is 0.
func nextOfPostgres(s string) (kind Kind, text, rest string, closed bool) {
	switch c := s[0]; {
	case strings.HasPrefix(s, "--"):
		_, rest, _ = strings.Cut(s, "\n")
		return 0, "", rest, true
	case strings.HasPrefix(s, "/*"):
		rest, closed = afterNestedComment(s)
	case c == '"':
		kind = Quoted
		text, rest, closed = unquote(s, false)
	case c == '\'':
		kind = String
		text, rest, closed = unquote(s, false)
	case c|0x20 == 'e' && strings.HasPrefix(s[1:], "'"):
		kind = String
		text, rest, closed = unquote(s[1:], true)
	case c == '$' && dollarQuote.MatchString(s):
		tag := dollarQuote.FindString(s)
		kind = String
		text, rest, closed = strings.Cut(s[len(tag):], tag)
	case isWordByte(c):
		text, rest = cutWord(s)
		return Word, strings.ToLower(text), rest, true
	default:
		return Symbol, s[:1], s[1:], true
	}
	return kind, text, rest, closed
}

// afterNestedComment returns what follows the comment that starts s.
func afterNestedComment(s string) (rest string, closed bool) {
	for depth := 0; s != ""; {
		switch {
		case strings.HasPrefix(s, "/*"):
			s = s[2:]
			depth++
		case !strings.HasPrefix(s, "*/"):
			s = s[1:]
		case depth == 1:
			return s[2:], true
		default:
			s = s[2:]
			depth--
		}
	}
	return "", false
}
