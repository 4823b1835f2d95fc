// Package packed holds deletes that have to wait, in little more memory than
// their keys take, and with nothing in them for the garbage collector to follow.
package packed

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/invalidator/invalidator/sinks"
)

// Each delete is a byte with its op and these flags, then its key, then what the
// flags name. Each text follows its length.
const (
	opMask    = 15
	hasField  = 1 << 4
	hasOrigin = 1 << 5 // a rule and a node, which hold until the next that has one
)

// Deletes are packed deletes. Two of them, one after the other, are Deletes too.
type Deletes string

// Pack returns deletes in their packed form.
func Pack(deletes []sinks.Delete) Deletes {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	*buffer = appendAll((*buffer)[:0], deletes)
	return Deletes(*buffer)
}

// appendAll appends the packed form of deletes to b.
func appendAll(b []byte, deletes []sinks.Delete) []byte {
	size := 0
	for i := range deletes {
		size += 2 + len(deletes[i].Key)
	}
	b = slices.Grow(b, size+64)
	for i := range deletes {
		d := &deletes[i]
		head := len(b)
		b = appendText(append(b, byte(d.Op)), d.Key)
		if d.Field != "" {
			b[head] |= hasField
			b = appendText(b, d.Field)
		}
		if i == 0 || d.Rule != deletes[i-1].Rule || d.Node != deletes[i-1].Node {
			b[head] |= hasOrigin
			b = appendText(appendText(b, d.Rule), d.Node)
		}
	}
	return b
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

// cutText returns the text at the start of p, and what follows it.
func (p Deletes) cutText() (text string, rest Deletes) {
	length, size := uint64(p[0]), 1
	if length >= 0x80 { // the length goes on in further bytes
		length, size = binary.Uvarint([]byte(p[:min(len(p), binary.MaxVarintLen32)]))
	}
	p = p[size:]
	return string(p[:length]), p[length:]
}

// Unpack appends the deletes to dst. Their texts share the memory of p.
func (p Deletes) Unpack(dst []sinks.Delete) []sinks.Delete {
	var rule, node string
	for p != "" {
		var key, field string
		head := p[0]
		key, p = p[1:].cutText()
		if head&hasField != 0 {
			field, p = p.cutText()
		}
		if head&hasOrigin != 0 {
			rule, p = p.cutText()
			node, p = p.cutText()
		}
		dst = append(dst, sinks.Delete{Op: sinks.Op(head & opMask), Key: key, Field: field, Rule: rule, Node: node})
	}
	return dst
}

// A Kind is what many deletes have in common.
type Kind struct {
	Op   sinks.Op
	Rule string
}

// Kinds yields the kind of the first delete, and of each that may differ from the one before. It costs far less than Unpack.
func (p Deletes) Kinds(yield func(Kind) bool) {
	var kind Kind
	for p != "" {
		head := p[0]
		_, p = p[1:].cutText()
		if head&hasField != 0 {
			_, p = p.cutText()
		}
		op := sinks.Op(head & opMask)
		if head&hasOrigin != 0 {
			kind.Rule, p = p.cutText()
			_, p = p.cutText()
		} else if op == kind.Op {
			continue
		}
		kind.Op = op
		if !yield(kind) {
			return
		}
	}
}

// Bulk is about how many bytes deletes take while they are not packed.
func Bulk(deletes []sinks.Delete) int64 {
	const (
		perList   = 256
		perDelete = 72
	)
	n := perList + perDelete*len(deletes)
	for i := range deletes {
		n += len(deletes[i].Key) + len(deletes[i].Field)
	}
	return int64(n)
}

// buffers spare Pack a second allocation.
var buffers = sync.Pool{New: func() any { return new([]byte) }}
