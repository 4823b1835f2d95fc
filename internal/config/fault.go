package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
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

func (d *decoder) fail(at place, format string, args ...any) {
	if len(d.faults) < maxFaults {
		d.faults = append(d.faults, fault{at, fmt.Sprintf(format, args...)})
	}
}

// report records a fault at a path or, if that was not written, at the nearest
// above it that was.
func (d *decoder) report(path, format string, args ...any) {
	at := place{}
	found := false
	for above := path; ; above = above[:max(strings.LastIndexAny(above, ".["), 0)] {
		if d.doubtful[above] {
			return
		}
		if !found {
			at, found = d.places[above]
		}
		if above == "" {
			break
		}
	}
	d.fail(at, "%s: %s", path, fmt.Sprintf(format, args...))
}

func (d *decoder) err() error {
	if len(d.faults) == 0 {
		return nil
	}
	slices.SortStableFunc(d.faults, func(a, b fault) int {
		return cmp.Or(cmp.Compare(a.place.file, b.place.file), cmp.Compare(a.place.line, b.place.line), cmp.Compare(a.place.column, b.place.column))
	})
	e := &Error{}
	for _, f := range slices.Compact(d.faults) {
		if f.place.file != "" {
			f.message = f.place.String() + ": " + f.message
		}
		e.Faults = append(e.Faults, f.message)
	}
	return e
}
