package postgres

import (
	"slices"
	"sync/atomic"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/plan"
)

// A stream is what outlasts a connection.
type stream struct {
	emit  func(sources.Batch) error
	until position
	// saved is nil unless the stream reads the source's own slot. Store may be nil.
	saved func() sources.Position
	store sources.SchemaStore
	// remainder is that of the sources.Range.
	remainder bool
	// temporary names the slot that is read, unless that is the source's own.
	temporary atomic.Pointer[string]
	// planFor judges the catalogues of the present session. Faults is what it last found wrong.
	planFor func(*catalog.Catalog) plan.Plan
	faults  []sources.Problem

	// sent is the last position that was emitted, and known the catalogue that goes with it, or nil.
	sent  position
	known *catalog.Catalog
	// stuck, if set, is why the server cannot decode the log after sent.
	stuck string
}

// confirmable returns how far the slot may move, or 0.
func (st *stream) confirmable(epoch int) pglogrepl.LSN {
	if p, _ := decode(st.saved()); p.Epoch == epoch { // one that cannot be read is zero
		return p.LSN
	}
	return 0
}

// hasNewFaults reports whether Check would say other things of a catalogue than of the last.
func (st *stream) hasNewFaults(c *catalog.Catalog) bool {
	if st.saved == nil {
		return false
	}
	before := st.faults
	st.faults = st.planFor(c).Problems()
	return !slices.Equal(before, st.faults)
}
