package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxFaults keeps the report on a file that is no configuration at all readable.
const maxFaults = 100

type fault struct {
	place   place
	message string
}

// An Error is all that is wrong with a configuration.
type Error struct {
	// Faults each start with file:line:column.
	Faults []string
}

func (e *Error) Error() string { return strings.Join(e.Faults, "\n") }

// A faultList gathers what is wrong with a configuration, and where that was written.
type faultList struct {
	faults []fault
	// places holds where each path, such as "rules[1].keys[0]", was written.
	places map[string]place
	// doubtful holds the paths whose value is missing or wrong. Checks that
	// come later say no more about them.
	doubtful map[string]bool
}

func newFaultList() *faultList {
	return &faultList{places: map[string]place{}, doubtful: map[string]bool{}}
}

func (l *faultList) fail(at place, format string, args ...any) {
	if len(l.faults) < maxFaults {
		l.faults = append(l.faults, fault{at, fmt.Sprintf(format, args...)})
	}
}

// report records a fault at a path or, if that was not written, at the nearest
// above it that was.
func (l *faultList) report(path, format string, args ...any) {
	at := place{}
	found := false
	for above := path; ; above = above[:max(strings.LastIndexAny(above, ".["), 0)] {
		if l.doubtful[above] {
			return
		}
		if !found {
			at, found = l.places[above]
		}
		if above == "" {
			break
		}
	}
	l.fail(at, "%s: %s", path, fmt.Sprintf(format, args...))
}

// expect reports a node that is of another kind.
func (l *faultList) expect(n *Node, kind yaml.Kind, path string) bool {
	switch {
	case n.kind == kind:
		return true
	case kind == yaml.MappingNode:
		l.report(path, "expected settings as name: value, one to a line")
	case n.kind == yaml.SequenceNode:
		l.report(path, "expected one value, not a list")
	default:
		l.report(path, "expected one value, not a mapping"+quoteHint)
	}
	l.doubtful[path] = true
	return false
}

func (l *faultList) err() error {
	if len(l.faults) == 0 {
		return nil
	}
	slices.SortStableFunc(l.faults, func(a, b fault) int {
		return cmp.Or(cmp.Compare(a.place.file, b.place.file), cmp.Compare(a.place.line, b.place.line), cmp.Compare(a.place.column, b.place.column))
	})
	e := &Error{}
	for _, f := range slices.Compact(l.faults) {
		if f.place.file != "" {
			f.message = f.place.String() + ": " + f.message
		}
		e.Faults = append(e.Faults, f.message)
	}
	return e
}
