package glob

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// AnyCase returns the key pattern that text fits in any case. A class holds single bytes, so for a
// letter of several it also fits a few others, which mix the bytes of its cases.
func AnyCase(text string) string {
	var pattern strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		own := text[:size]
		text = text[size:]
		other := string(unicode.ToUpper(r))
		if other == own {
			other = string(unicode.ToLower(r))
		}
		switch {
		case other == own || r == utf8.RuneError:
			pattern.WriteString(Escape(own))
		case len(other) != size:
			pattern.WriteByte('*')
		default:
			writeEither(&pattern, own, other)
		}
	}
	return pattern.String()
}

// writeEither takes two letters of one length.
func writeEither(pattern *strings.Builder, a, b string) {
	for i := range len(a) {
		if a[i] == b[i] {
			pattern.WriteByte(a[i])
		} else {
			pattern.Write([]byte{'[', max(a[i], b[i]), min(a[i], b[i]), ']'})
		}
	}
}
