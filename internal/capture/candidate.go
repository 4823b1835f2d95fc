package capture

import (
	"context"

	"github.com/invalidator/invalidator/internal/capture/backfill"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
)

// A candidate is this worker's part in one source, as its leader or a standby.
type candidate struct {
	source  *Source
	opts    Options
	rules   *backfill.Ledger
	fitness fitness
	// show changes what the board says of the source.
	show func(func(*status.Source))
}

func (c *candidate) failed(err error) {
	leading := c.fitness.failed()
	c.show(func(s *status.Source) {
		s.Error = err.Error()
		if leading {
			s.State = status.Connecting
		}
	})
}

func (c *candidate) load(ctx context.Context) (stored state.Snapshot, saved state.Checkpoint, err error) {
	stored, err = c.opts.Checkpoints.Load(ctx)
	if err == nil {
		saved, err = stored.Checkpoint(c.source.Name)
	}
	return stored, saved, err
}
