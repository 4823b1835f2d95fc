package spool

import (
	"encoding/binary"
	"io"

	"github.com/invalidator/invalidator/sources"
)

// pageBytes is the size at which a page of rows is closed.
const pageBytes = 32 << 10

// Rows are the rows that a query has found. They are copied as they come, so that a value which
// is a small part of a large column does not keep all of that in memory. The zero value is empty.
type Rows struct {
	// closed holds the pages before the open one, and sizes the bytes of each.
	closed Spool
	sizes  []int
	open   []byte
	count  int
}

// A Row is one of them, and the set of arguments that found it.
type Row struct {
	Set    int
	Values []sources.Value
}

// Add appends a row.
func (r *Rows) Add(set int, values []sources.Value) error {
	if len(r.open) >= pageBytes {
		if _, err := r.closed.Write(r.open); err != nil {
			return err
		}
		r.sizes = append(r.sizes, len(r.open))
		r.open = r.open[:0]
	}
	r.open = binary.AppendVarint(r.open, int64(set))
	r.open = appendValues(r.open, values)
	r.count++
	return nil
}

// Len returns how many have not been taken.
func (r *Rows) Len() int { return r.count }

// Take removes the first page of rows.
func (r *Rows) Take() (page []Row, err error) {
	encoded := r.open
	if len(r.sizes) == 0 {
		r.open = nil
	} else {
		encoded = make([]byte, r.sizes[0])
		r.sizes = r.sizes[1:]
		if _, err := io.ReadFull(&r.closed, encoded); err != nil {
			return nil, err
		}
	}
	for d := (decoder{rest: string(encoded)}); d.rest != ""; {
		set := d.number()
		page = append(page, Row{Set: int(set), Values: d.values()})
	}
	r.count -= len(page)
	return page, nil
}

// Close drops all that have not been taken.
func (r *Rows) Close() {
	r.closed.Close()
	*r = Rows{}
}

func appendValues(b []byte, values []sources.Value) []byte {
	b = binary.AppendVarint(b, int64(len(values)))
	for i := range values {
		v := &values[i]
		b = append(b, byte(v.Kind), v.Subtype)
		b = binary.AppendVarint(b, v.UnixMicro)
		b = binary.AppendVarint(b, int64(len(v.Text)))
		b = append(b, v.Text...)
		b = appendValues(b, v.Items)
	}
	return b
}

// A decoder reverses appendValues. The texts share the memory of their page.
type decoder struct{ rest string }

func (d *decoder) take(bytes int) string {
	taken := d.rest[:bytes]
	d.rest = d.rest[bytes:]
	return taken
}

func (d *decoder) number() int64 {
	n, size := binary.Varint([]byte(d.rest[:min(len(d.rest), binary.MaxVarintLen64)]))
	d.take(size)
	return n
}

func (d *decoder) values() []sources.Value {
	values := make([]sources.Value, d.number())
	for i := range values {
		v := &values[i]
		head := d.take(2)
		v.Kind = sources.Kind(head[0])
		v.Subtype = head[1]
		v.UnixMicro = d.number()
		v.Text = d.take(int(d.number()))
		if items := d.values(); len(items) > 0 {
			v.Items = items
		}
	}
	return values
}
