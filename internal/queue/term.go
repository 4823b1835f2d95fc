package queue

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// StartTerm runs a Candidate's Lead or Standby, which may be nil, in a group. End stops it and waits for it.
// An error of the work fails the group, unless the term had been ended.
func StartTerm(ctx context.Context, terms *errgroup.Group, work func(context.Context) error) (end func()) {
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	terms.Go(func() error {
		defer close(ended)
		if work == nil {
			return nil
		}
		if err := work(ctx); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return func() {
		cancel()
		<-ended
	}
}
