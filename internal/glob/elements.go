package glob

import (
	"iter"
	"strings"
)

// elements yields those of a pattern as they are written, and whether each stands for just one text.
func elements(pattern string) iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		for pattern != "" {
			rest := pattern[1:]
			if pattern[0] != '*' {
				rest, _ = matchByte(pattern, 0)
			}
			if !yield(pattern[:len(pattern)-len(rest)], !strings.ContainsRune("*?[", rune(pattern[0]))) {
				return
			}
			pattern = rest
		}
	}
}

// Widen returns a pattern that fits all that another does, and has no wildcard but *.
func Widen(pattern string) string {
	var wide strings.Builder
	for element, plain := range elements(pattern) {
		if !plain {
			element = "*"
		}
		wide.WriteString(element)
	}
	return wide.String()
}

// Covers reports whether a pattern from Widen is sure to fit every key that another fits.
func Covers(wide, pattern string) bool {
	const anything = "\x00" // which only a * of wide can take
	var key strings.Builder
	for element, plain := range elements(pattern) {
		if !plain {
			element = anything
		}
		key.WriteByte(element[len(element)-1])
	}
	return !strings.Contains(wide, anything) && Match(wide, key.String())
}

// Sample returns a key that fits a pattern from Widen, with some text for each wildcard.
func Sample(wide, text string) string {
	var key strings.Builder
	for element, plain := range elements(wide) {
		if plain {
			key.WriteByte(element[len(element)-1])
		} else {
			key.WriteString(text)
		}
	}
	return key.String()
}

// Complete reports whether text that follows a pattern stays text. It does not if the pattern ends within a class, or in a backslash.
func Complete(pattern string) bool {
	last := ""
	for element := range elements(pattern + "x") {
		last = element
	}
	return last == "x"
}
