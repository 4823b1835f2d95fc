// Package sqlvalue spells the values of SQL columns, so that they are the same from every source.
package sqlvalue

import (
	"strings"
	"time"

	"github.com/invalidator/invalidator/sources"
)

// Unknown returns a value that is missing for some reason.
func Unknown(why string) sources.Value { return sources.Value{Kind: sources.Unknown, Text: why} }

// Instant prints a TIMESTAMP with its digits of fraction.
func Instant(t time.Time, digits int, zone *time.Location) sources.Value {
	if t.UnixMicro() == 0 {
		return sources.Value{Kind: sources.Date, Text: "0000-00-00 00:00:00" + ZeroFraction(digits)}
	}
	return sources.Value{Kind: sources.Instant, Text: t.In(zone).Format(time.DateTime + ZeroFraction(digits)), UnixMicro: t.UnixMicro()}
}

// ZeroFraction is the end of a whole second that is printed with so many digits.
func ZeroFraction(digits int) string {
	if digits == 0 {
		return ""
	}
	return "." + strings.Repeat("0", digits)
}

// Label converts the index of an ENUM or the bits of a SET, if labels has them.
func Label(labels []string, set bool, n uint64) (text string, known bool) {
	switch {
	case n == 0:
		return "", true
	case !set && n <= uint64(len(labels)):
		return labels[n-1], true
	case !set || n>>len(labels) != 0:
		return "", false
	}
	var members []string
	for i, label := range labels {
		if n&(1<<i) != 0 {
			members = append(members, label)
		}
	}
	return strings.Join(members, ","), true
}

// A Field is a column, or a path into one.
type Field struct {
	Column int // -1 if there is no such column
	Name   string
	Path   []string
}

// FindField finds a column, or a path into one, among n names. Case counts only between names that differ in nothing else.
func FindField(name string, n int, nameOf func(int) string) Field {
	if whole := findColumn(name, n, nameOf); whole >= 0 {
		return Field{Column: whole, Name: name}
	}
	path := strings.Split(name, ".")
	if first := findColumn(path[0], n, nameOf); first >= 0 {
		return Field{Column: first, Name: path[0], Path: path[1:]}
	}
	return Field{Column: -1, Name: path[0]}
}

// findColumn returns the first that has the very name, or else the first that has it in another case, or else -1.
func findColumn(name string, n int, nameOf func(int) string) int {
	found := -1
	for i := range n {
		if nameOf(i) == name {
			return i
		}
		if found < 0 && strings.EqualFold(nameOf(i), name) {
			found = i
		}
	}
	return found
}
