// Package mapping takes a source's batches through its rules, and runs the
// lookups that they call for.
package mapping

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/invalidator/invalidator/internal/pause"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// maxBytes is how much is gathered before it is handed on.
const maxBytes = 1 << 20

// Emit takes deletes by cache, and gaps. One of them is not empty.
type Emit func(deletes map[string][]sinks.Delete, gaps []keymap.Gap) error

// Run maps a batch, and calls emit as often as it takes to keep memory bounded.
// Keys that need no lookup never wait for one of their batch.
func Run(ctx context.Context, mp *keymap.Mapper, db sources.Reader, b sources.Batch, emit Emit) (err error) {
	flush := func() {
		if deletes, gaps := mp.Take(); err == nil && (len(deletes) > 0 || len(gaps) > 0) {
			err = emit(deletes, gaps)
		}
	}
	flushIfFull := func() {
		if mp.Size() >= maxBytes {
			flush()
		}
	}
	finish := func() {
		flush()
		for _, j := range mp.Joins() {
			rows, failure := look(ctx, db, j)
			err = cmp.Or(err, ctx.Err())
			if err == nil {
				mp.Resolve(j, rows, failure, flushIfFull)
			}
		}
		flush()
	}
	for _, g := range b.Gaps {
		mp.AddGap(g)
	}
	for i := 0; i < len(b.Changes) && err == nil; i++ {
		mp.Add(&b.Changes[i])
		if mp.Size() >= maxBytes {
			finish()
		}
	}
	finish()
	return err
}

// look tries twice, since a pooled connection may have died unnoticed.
func look(ctx context.Context, db sources.Reader, j *keymap.Join) ([][]sources.Value, error) {
	limited, cancel := context.WithTimeout(ctx, j.Timeout)
	defer cancel()
	rows, err := db.Query(limited, j.Query)
	if err != nil && pause.For(limited, 20*time.Millisecond) == nil {
		rows, err = db.Query(limited, j.Query)
	}
	if err != nil && errors.Is(limited.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("it took longer than its timeout (%v)", j.Timeout)
	}
	return rows, err
}
