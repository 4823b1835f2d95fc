package binlog

import (
	"slices"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/cascade"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/internal/tail"
)

// A chunk is changes and gaps.
type chunk struct {
	tail.Buffer
	gaps []sources.Gap
	// steps are what an XA transaction has put in the journals.
	steps []cascade.Step
	// forgotten says that it was too large to hold.
	forgotten bool
}

func (c *chunk) addGap(g sources.Gap) {
	if g.Known != nil || !slices.Contains(c.gaps, g) {
		c.gaps = append(c.gaps, g)
		c.Bytes += cascade.ChangeBytes + cascade.Size(g.Known)
	}
}

// tables lists the tables that c concerns.
func (c *chunk) tables() []ddl.Name {
	tables := []ddl.Name{}
	add := func(t sources.Table) {
		if !slices.Contains(tables, ddl.Name(t)) {
			tables = append(tables, ddl.Name(t))
		}
	}
	for _, change := range c.Changes {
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

// empty keeps only the memory of o, for the next batch.
func (o *outbox) empty() {
	o.Reset()
	*o = outbox{chunk: chunk{Buffer: o.Buffer}}
}
