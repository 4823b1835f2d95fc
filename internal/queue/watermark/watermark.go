// Package watermark finds how far a position may move when the work before it
// finishes in any order.
package watermark

import (
	"container/list"
	"sync"
)

// A Tracker holds one entry for each unfinished piece of work, however much has
// finished behind it. The zero value is ready to use.
type Tracker[T any] struct {
	mu sync.Mutex
	// open holds, for each piece, the latest mark between it and the next, or nil.
	open list.List
	safe *T
}

// Add registers a piece of work. Done must be called at most once.
func (t *Tracker[T]) Add() (done func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.doneOf(t.open.PushBack(nil))
}

// AddSplit is Add for work that gives rise to more. Until done is called, split
// registers another piece at the same place.
func (t *Tracker[T]) AddSplit() (done func(), split func() (done func())) {
	t.mu.Lock()
	defer t.mu.Unlock()
	piece := t.open.PushBack(nil)
	return t.doneOf(piece), func() func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.doneOf(t.open.InsertBefore(nil, piece))
	}
}

func (t *Tracker[T]) doneOf(piece *list.Element) func() {
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if mark, ok := piece.Value.(*T); ok {
			t.markAfter(piece.Prev(), mark)
		}
		t.open.Remove(piece)
	}
}

// Mark notes a position that is safe once all work added so far is done.
func (t *Tracker[T]) Mark(position T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.markAfter(t.open.Back(), &position)
}

func (t *Tracker[T]) markAfter(piece *list.Element, mark *T) {
	if piece == nil {
		t.safe = mark
	} else {
		piece.Value = mark
	}
}

// Safe returns the latest mark with no unfinished work before it, or nil. The
// pointer changes whenever the mark does.
func (t *Tracker[T]) Safe() *T {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.safe
}

// Idle reports whether all work is done.
func (t *Tracker[T]) Idle() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.open.Len() == 0
}
