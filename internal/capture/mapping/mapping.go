// Package mapping takes a source's batches through its rules. The lookups that they
// call for run beside the stream: lookups.go holds those that wait, and batcher.go runs them.
package mapping

import (
	"cmp"
	"context"

	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// maxBytes is how much is gathered before it is handed on.
const maxBytes = 1 << 20

// Emit takes deletes by cache, and gaps. One of them is not empty. It must not keep the slices of deletes.
type Emit func(deletes map[string][]sinks.Delete, gaps []keymap.Gap) error

// A Hold keeps a batch unfinished while its lookups wait.
type Hold struct {
	// Emit takes what they give, and what those of later batches give in the same
	// query. It is called from other goroutines.
	Emit Emit
	// Release follows the last Emit. It is never called if the lookups are cut short.
	Release func()
}

// Run maps a batch, and calls emit as often as it takes to keep memory bounded. If
// there are lookups, it calls hold and leaves them to run.
func (l *Lookups) Run(ctx context.Context, mapper *keymap.Mapper, b sources.Batch, emit Emit, hold func() Hold) error {
	out := output{mapper: mapper, emit: emit}
	handOn := func() {
		out.flush()
		if joins := mapper.Joins(); len(joins) > 0 && out.err == nil {
			out.err = l.submit(ctx, joins, hold())
		}
	}
	mapper.UseSchema(b.Schema)
	for _, g := range b.Gaps {
		mapper.AddGap(g)
	}
	for i := 0; i < len(b.Changes) && out.err == nil; i++ {
		mapper.Add(&b.Changes[i])
		if mapper.Size() >= maxBytes {
			handOn()
		}
	}
	handOn()
	return cmp.Or(out.err, context.Cause(l.ctx))
}

// An output passes on what a mapper has gathered. After its first error it only empties the mapper.
type output struct {
	mapper *keymap.Mapper
	emit   Emit
	err    error
}

func (o *output) flush() {
	deletes, gaps := o.mapper.Lend()
	if o.err == nil && (len(deletes) > 0 || len(gaps) > 0) {
		o.err = o.emit(deletes, gaps)
	}
}

func (o *output) flushIfFull() {
	if o.mapper.Size() >= maxBytes {
		o.flush()
	}
}
