package tail

import (
	"github.com/invalidator/invalidator/sources"
)

// A batch leaves at these sizes, even in the middle of a transaction.
const (
	MaxChanges = 2048
	maxBytes   = 1 << 20
)

// A Buffer gathers the changes of a batch, and reuses the memory of their rows for the next. The zero value is empty.
type Buffer struct {
	Changes []sources.Change
	// Bytes is roughly how much memory the changes hold. Whoever adds one counts that.
	Bytes  int
	values []sources.Value
}

// Row returns room for n values. It is never nil, which would mean that there is no row.
func (b *Buffer) Row(n int) []sources.Value {
	if b.values == nil || cap(b.values)-len(b.values) < n {
		b.values = make([]sources.Value, 0, max(2*cap(b.values), 2*n))
	}
	start := len(b.values)
	b.values = b.values[:start+n]
	return b.values[start : start+n : start+n]
}

// Full reports whether the changes should be passed on.
func (b *Buffer) Full() bool { return len(b.Changes) >= MaxChanges || b.Bytes >= maxBytes }

// Reset empties b, and wipes the rows that it has given out.
func (b *Buffer) Reset() {
	clear(b.values)
	b.Changes = b.Changes[:0]
	b.values = b.values[:0]
	b.Bytes = 0
}
