package capture

import (
	"sync/atomic"
	"time"
)

// givingWayAfter is how long a leader fails before it leaves the lead to a fit standby.
const givingWayAfter = 10 * time.Second

// fitness is whether this worker can read a source. Its methods may be called concurrently.
type fitness struct {
	// fit says that it could now, and proven that it once could.
	fit, proven atomic.Bool
	leading     atomic.Bool
	// failingSince is the first of the failures since the last success, or nil.
	failingSince atomic.Pointer[time.Time]
}

// lead notes the start or the end of a term.
func (f *fitness) lead(leading bool) {
	f.leading.Store(leading)
	f.failingSince.Store(nil)
}

// failed reports whether it is the leader that did.
func (f *fitness) failed() (leading bool) {
	leading = f.leading.Load()
	now := time.Now()
	f.failingSince.CompareAndSwap(nil, &now)
	since := f.failingSince.Load()
	tooLong := since != nil && now.Sub(*since) > givingWayAfter
	if !leading || tooLong {
		f.fit.Store(false)
	}
	return leading
}

func (f *fitness) succeeded() {
	f.failingSince.Store(nil)
	f.fit.Store(true)
	f.proven.Store(true)
}
