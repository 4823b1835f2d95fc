package keymap

import (
	"github.com/invalidator/invalidator/sinks"
)

// An output is the deletes for one cache.
type output struct {
	deletes []sinks.Delete
	// first has, for each key, its first delete. The few that name a key in another way are among others.
	first  map[string]firstDelete
	others map[otherDelete]bool
}

type firstDelete struct {
	index   int
	repeats string
}

type otherDelete struct {
	op                  sinks.Op
	key, field, repeats string
}

func newOutput() output {
	return output{first: map[string]firstDelete{}, others: map[otherDelete]bool{}}
}

// add reports whether a delete is new. One that another rule has given too is new only if its repeats differ.
func (out *output) add(d *sinks.Delete, repeats string) bool {
	if first, known := out.first[d.Key]; known {
		earlier := &out.deletes[first.index]
		isFirst := earlier.Op == d.Op && earlier.Field == d.Field && first.repeats == repeats
		other := otherDelete{d.Op, d.Key, d.Field, repeats}
		if isFirst || out.others[other] {
			return false
		}
		out.others[other] = true
	} else {
		out.first[d.Key] = firstDelete{len(out.deletes), repeats}
	}
	out.deletes = append(out.deletes, *d)
	return true
}

// empty keeps the memory of the deletes for the next ones, unless there is far too much of it.
func (out *output) empty() {
	// Clearing a map costs as much as the most that it ever held.
	if len(out.deletes) < cap(out.deletes)/64 {
		*out = newOutput()
	}
	clear(out.first)
	clear(out.others)
	out.deletes = out.deletes[:0]
}
