package apply

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/retry"
)

// maxStall is how long keys wait for room for the patterns that came with them, beyond
// the delay for which any job holds its room.
const maxStall = 2 * time.Second

var errOverflow = fmt.Errorf("more than %d MiB of patterns waited for a scan; raise scan_rate", maxPatternBytes>>20)

// An overflow stands before a full engine. While jobs keep finishing it waits for room,
// as after an outage. Once a wait has been in vain it buries what does not fit, until
// a job finishes again.
type overflow struct {
	engine   *retry.Engine
	patience time.Duration
	bury     func([]retry.Dead, func())
	stuck    atomic.Bool
}

func (o *overflow) submit(ctx context.Context, job retry.Job) error {
	done := job.Done
	job.Done = func() {
		o.stuck.Store(false)
		done()
	}
	if !o.stuck.Load() {
		waiting, cancel := context.WithTimeout(ctx, o.patience)
		defer cancel()
		if err := o.engine.Submit(waiting, job); err == nil || waiting.Err() == nil || ctx.Err() != nil {
			return err
		}
		o.stuck.Store(true)
	}
	dead := make([]retry.Dead, len(job.Deletes))
	for i, d := range job.Deletes {
		dead[i] = retry.Dead{Delete: d, Err: errOverflow}
	}
	o.bury(dead, done)
	return nil
}
