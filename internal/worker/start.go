package worker

import (
	"context"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/state/inherit"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
)

// start opens the backend, and takes over what runs under another configuration
// have left. Each gap is stored before its evidence is overwritten. It returns
// the earlier names of each cache.
func (w *Worker) start(ctx context.Context) (formerly map[string][]string, err error) {
	var renames inherit.Renames
	findRenames := func() error {
		state, err := w.Checkpoints.Load(ctx)
		renames = inherit.FindRenames(state, w.Config)
		return err
	}
	if err := w.retry(ctx, findRenames); err != nil {
		return nil, err
	}
	if err := w.Backend.Open(ctx, queue.Start{Formerly: renames.Formerly(), Lost: w.lost, Dropped: w.dropped}); err != nil {
		return nil, err
	}
	if err := w.takeStateDir(ctx); err != nil {
		return nil, err
	}
	if err := w.retry(ctx, findRenames); err != nil { // state_dir may have brought names
		return nil, err
	}
	for _, cache := range renames.InDoubt {
		if err := w.raise(ctx, cache, "several caches changed their names at once, so their stored work cannot be told apart"); err != nil {
			return nil, err
		}
	}
	return renames.Formerly(), w.retry(ctx, func() error { return renames.Save(ctx, w.Checkpoints) })
}

func (w *Worker) takeStateDir(ctx context.Context) error {
	dir := inherit.NewStateDir(w.Config)
	unlock, ok := dir.Lock(ctx)
	defer unlock()
	if !ok {
		w.Logger.Warn("another worker is using state_dir, so what it holds is left until the next start")
		return nil
	}
	if err := w.retry(ctx, func() error { return dir.CopyTo(ctx, w.Backend, w.lost) }); err != nil {
		return err
	}
	if err := dir.Clear(ctx); err != nil {
		w.Logger.Warn("state_dir has been taken into Kafka but cannot be emptied, so each start takes it again", "error", err)
	}
	return nil
}

func (w *Worker) lost(ctx context.Context, reason string) error { return w.raise(ctx, "", reason) }

func (w *Worker) dropped(cache, reason string) { w.writer.RaiseForAll(cache, "", reason, func() {}) }

// raise stores a gap for every rule of a cache or, with no name, of all.
func (w *Worker) raise(ctx context.Context, cache, reason string) error {
	return wait.Callback(ctx, func(stored func()) { w.writer.RaiseForAll(cache, "", reason, stored) })
}

// retry repeats a step of the start until it succeeds, and shows why it has not.
func (w *Worker) retry(ctx context.Context, step func() error) error {
	show := func(text string) {
		for _, source := range w.captured() {
			w.Board.Source(source.Name, func(s *status.Source) { s.Error = text })
		}
	}
	defer show("")
	return wait.Retry(ctx, func(err error) {
		w.Logger.Warn("waiting for the stored state", "error", err)
		show("the stored state cannot be read, or saved: " + err.Error())
	}, step)
}
