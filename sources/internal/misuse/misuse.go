// Package misuse holds the refusals that every source gives a caller's mistakes.
package misuse

import (
	"errors"

	"github.com/invalidator/invalidator/sources"
)

// The mistakes of a call that has nothing to work on.
var (
	ErrNoEmit     = errors.New("a stream needs a function that takes its batches")
	ErrNoPosition = errors.New("replicas cannot be asked about the zero position")
)

// CheckQuery returns an error if q contradicts itself.
func CheckQuery(q sources.Query) error {
	switch {
	case q.SQL == "" && len(q.Match) != len(q.Args):
		return errors.New("a query needs one argument for each field that it matches")
	case q.Limit < 0:
		return errors.New("the limit of a query is negative")
	}
	return nil
}

// CheckAny returns an error if q cannot be asked with those sets of arguments.
func CheckAny(q sources.Query, sets [][]sources.Value) error {
	if q.SQL != "" || len(q.Match) == 0 {
		return errors.New("a query for any of several sets needs fields to match, and no SQL")
	}
	return CheckSets(q, sets)
}

// CheckSets is CheckQuery for each set of arguments.
func CheckSets(q sources.Query, sets [][]sources.Value) error {
	for _, q.Args = range sets {
		if err := CheckQuery(q); err != nil {
			return err
		}
	}
	return nil
}
