package status

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

func span(seconds float64) time.Duration { return time.Duration(seconds+0.5) * time.Second }

// some names a few things of one sort.
func some(noun string, names []string) string {
	const shown = 3
	switch {
	case len(names) == 1:
		return noun + " " + names[0]
	case len(names) > shown:
		return fmt.Sprintf("%ss %s and %d more", noun, strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return noun + "s " + strings.Join(names, ", ")
}

var plainWord = regexp.MustCompile(`^[\w.:/-]+$`)

// word makes text one argument of a command that is pasted into a shell.
func word(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// ConfigFlag returns what goes after a command for it to read the configuration at a path, or nothing if there is no path.
func ConfigFlag(path string) string {
	if path == "" {
		return ""
	}
	return " -c " + word(path)
}
