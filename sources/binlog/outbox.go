package binlog

import (
	"slices"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/cascade"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// A batch leaves at these sizes even in the middle of a transaction.
const (
	maxBatchRows  = 2048
	maxBatchBytes = 1 << 20
)

// A chunk is changes and gaps, with the memory of their rows.
type chunk struct {
	changes []sources.Change
	gaps    []sources.Gap
	values  []sources.Value
	// steps are what an XA transaction has put in the journals.
	steps []cascade.Step
	// forgotten says that it was too large to hold.
	forgotten bool
	// bytes is roughly how much memory the changes hold.
	bytes int
}

func (c *chunk) addGap(g sources.Gap) {
	if g.Known != nil || !slices.Contains(c.gaps, g) {
		c.gaps = append(c.gaps, g)
		c.bytes += cascade.ChangeBytes + cascade.Size(g.Known)
	}
}

// row returns room for n values. It is never nil, which would mean no row.
func (c *chunk) row(n int) []sources.Value {
	if c.values == nil || cap(c.values)-len(c.values) < n {
		c.values = make([]sources.Value, 0, max(2*cap(c.values), 2*n))
	}
	start := len(c.values)
	c.values = c.values[:start+n]
	return c.values[start : start+n : start+n]
}

// tables lists the tables that c concerns.
func (c *chunk) tables() []ddl.Name {
	tables := []ddl.Name{}
	add := func(t sources.Table) {
		if !slices.Contains(tables, ddl.Name(t)) {
			tables = append(tables, ddl.Name(t))
		}
	}
	for _, change := range c.changes {
		add(change.Table)
	}
	for _, g := range c.gaps {
		add(g.Table)
	}
	return tables
}

// An outbox is the batch being gathered.
type outbox struct {
	chunk
	// These become the fields of the same names in the sources.Batch.
	committed, asOf   time.Time
	caughtUp, recheck bool
	seen              []sources.TableInfo
	// moved says that the position has, and due asks for a batch even though nothing happened.
	moved, due bool
}

func (o *outbox) full() bool { return len(o.changes) >= maxBatchRows || o.bytes >= maxBatchBytes }

// reset empties o, and keeps its memory for the next batch.
func (o *outbox) reset() {
	*o = outbox{chunk: chunk{changes: o.changes[:0], values: o.values[:0]}}
}
