// Package mapping takes a source's batches through its rules, and runs the
// lookups that they call for.
package mapping

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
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
func Run(ctx context.Context, mapper *keymap.Mapper, db sources.Reader, b sources.Batch, emit Emit) error {
	r := run{mapper: mapper, db: db, emit: emit}
	for _, g := range b.Gaps {
		mapper.AddGap(g)
	}
	for i := 0; i < len(b.Changes) && r.err == nil; i++ {
		mapper.Add(&b.Changes[i])
		if mapper.Size() >= maxBytes {
			r.finish(ctx)
		}
	}
	r.finish(ctx)
	return r.err
}

// A run is one call of Run. After its first error it only empties the mapper.
type run struct {
	mapper *keymap.Mapper
	db     sources.Reader
	emit   Emit
	err    error
}

// finish emits what has been gathered, and then what its lookups give.
func (r *run) finish(ctx context.Context) {
	r.flush()
	for _, j := range r.mapper.Joins() {
		rows, failure := look(ctx, r.db, j)
		r.err = cmp.Or(r.err, ctx.Err())
		if r.err == nil {
			r.mapper.Resolve(j, rows, failure, r.flushIfFull)
		}
	}
	r.flush()
}

func (r *run) flushIfFull() {
	if r.mapper.Size() >= maxBytes {
		r.flush()
	}
}

func (r *run) flush() {
	deletes, gaps := r.mapper.Take()
	if r.err == nil && (len(deletes) > 0 || len(gaps) > 0) {
		r.err = r.emit(deletes, gaps)
	}
}

// look tries twice, since a pooled connection may have died unnoticed.
func look(ctx context.Context, db sources.Reader, j *keymap.Join) ([][]sources.Value, error) {
	limited, cancel := context.WithTimeout(ctx, j.Timeout)
	defer cancel()
	rows, err := db.Query(limited, j.Query)
	if err != nil && wait.For(limited, 20*time.Millisecond) == nil {
		rows, err = db.Query(limited, j.Query)
	}
	if err != nil && errors.Is(limited.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("it took longer than its timeout (%v)", j.Timeout)
	}
	return rows, err
}
