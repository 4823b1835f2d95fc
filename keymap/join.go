package keymap

import (
	"time"

	"github.com/invalidator/invalidator/sources"
)

// A Join is a query to run, on behalf of every row that asked for the same.
type Join struct {
	Rule    string
	Query   sources.Query
	Timeout time.Duration
	// Args are those of a lookup.
	Args []sources.Value
	// Any, for a dependency, holds sets of arguments instead. The rows
	// that match any of them may be resolved together, or a few sets at a time.
	Any [][]sources.Value
	// Walks says that the query is of a tree: the first field of each row is a further argument, until none is new.
	Walks bool
	// Group is the same for Joins that differ only in their arguments. With Any, one
	// of them may resolve the rows of all.
	Group string

	askers []asker
	step   *step
}

// An asker is a row whose keys wait for a lookup.
type asker struct {
	*bound
	row []sources.Value
}

// Size is about how many bytes j holds.
func (j *Join) Size() int {
	size := 300 + sizeOf(j.Args)
	for _, a := range j.askers {
		size += sizeOf(a.row)
	}
	for _, values := range j.Any {
		size += sizeOf(values)
	}
	return size
}

func sizeOf(values []sources.Value) int {
	size := 24
	for _, v := range values {
		size += 56 + len(v.Text) + 56*len(v.Items)
	}
	return size
}
