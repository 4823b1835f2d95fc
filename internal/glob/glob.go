// Package glob matches the two kinds of pattern in rules: names of tables,
// where only * is special, and cache keys, where the syntax is Redis's.
package glob

import "strings"

// MatchName reports whether name fits pattern, in which * is any run of bytes.
func MatchName(pattern, name string) bool { return walk(pattern, name, func(string) {}) }

// Captures returns what each * of pattern matched in name. An earlier * takes
// as little as it can.
func Captures(pattern, name string) (captures []string, ok bool) {
	if !walk(pattern, name, func(capture string) { captures = append(captures, capture) }) {
		return nil, false
	}
	return captures, true
}

// walk allocates nothing, since each DDL asks it about every known table.
func walk(pattern, name string, captured func(string)) bool {
	literal, pattern, starred := strings.Cut(pattern, "*")
	name, ok := strings.CutPrefix(name, literal)
	for ok && starred {
		var capture string
		literal, pattern, starred = strings.Cut(pattern, "*")
		if starred {
			capture, name, ok = strings.Cut(name, literal)
		} else {
			capture, ok = strings.CutSuffix(name, literal)
			name = ""
		}
		captured(capture)
	}
	return ok && name == ""
}

var escaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// Escape returns the key pattern that only text fits.
func Escape(text string) string { return escaper.Replace(text) }

// Match reports whether key fits pattern, byte by byte: * is any run, ? any
// byte, [a-z] and [^a-z] a class, and \ makes the next byte literal.
func Match(pattern, key string) bool {
	var afterStar, starKey string // where to try again after a mismatch
	starred := false
	for key != "" {
		if rest, ok := strings.CutPrefix(pattern, "*"); ok {
			pattern = rest
			afterStar = rest
			starKey = key
			starred = true
		} else if rest, ok := matchByte(pattern, key[0]); ok {
			pattern = rest
			key = key[1:]
		} else if starred {
			starKey = starKey[1:]
			pattern = afterStar
			key = starKey
		} else {
			return false
		}
	}
	return strings.Trim(pattern, "*") == ""
}

// matchByte matches c against the first element of pattern.
func matchByte(pattern string, c byte) (rest string, ok bool) {
	switch {
	case pattern == "":
		return "", false
	case pattern[0] == '?':
		return pattern[1:], true
	case pattern[0] != '[':
		want, rest := literal(pattern)
		return rest, want == c
	}
	rest, negated := strings.CutPrefix(pattern[1:], "^")
	for rest != "" && rest[0] != ']' {
		var low byte
		low, rest = literal(rest)
		high := low
		if len(rest) > 1 && rest[0] == '-' && rest[1] != ']' {
			high, rest = literal(rest[1:])
		}
		if low <= c && c <= high {
			ok = true
		}
	}
	return strings.TrimPrefix(rest, "]"), ok != negated
}

func literal(pattern string) (c byte, rest string) {
	if pattern[0] == '\\' && len(pattern) > 1 {
		return pattern[1], pattern[2:]
	}
	return pattern[0], pattern[1:]
}
