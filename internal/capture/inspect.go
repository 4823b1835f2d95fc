package capture

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/queue/checkpoint"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

const (
	inspectTimeout = time.Minute
	// After an inspection that found a fault, the next comes in soonest, and then ever later.
	soonest, latest = 2 * time.Second, time.Minute
	// unprompted is how long one that found none holds, unless tables change.
	unprompted = 10 * time.Minute
)

// An inspector keeps comparing the rules with the database. It shows those that can
// see no change, and stores what their columns can hold, for purges.
type inspector struct {
	*replica
	prompt chan struct{}
	// learning keeps two calls of learn from undoing each other.
	learning *semaphore.Weighted
	// started is note's alone.
	started bool
}

func newInspector(r *replica) *inspector {
	return &inspector{replica: r, prompt: make(chan struct{}, 1), learning: semaphore.NewWeighted(1)}
}

// note comes before each batch. The columns of a table that has changed are learnt
// at once, since its next change may be to go.
func (i *inspector) note(ctx context.Context, b sources.Batch) {
	altered := b.Altered || !i.started
	i.started = true
	if altered || len(b.Seen) > 0 {
		_, _ = i.learn(ctx, b.Seen) // the inspection tries again, and reports
	}
	if altered || len(b.Seen) > 0 || slices.ContainsFunc(b.Gaps, mayChangeTables) {
		select {
		case i.prompt <- struct{}{}:
		default:
		}
	}
}

func mayChangeTables(g sources.Gap) bool {
	return g.Kind == sources.GapHistory || g.Kind == sources.GapTruncate || g.Kind == sources.GapRename
}

func (i *inspector) run(ctx context.Context) {
	for due, backoff := unprompted, soonest; wait.For(ctx, time.Second) == nil; {
		select {
		case <-i.prompt:
			backoff = soonest
		case <-time.After(due):
		case <-ctx.Done():
			return
		}
		due = unprompted
		if !i.inspect(ctx) {
			due = backoff
			backoff = min(2*backoff, latest)
		}
	}
}

// inspect reports whether all is well.
func (i *inspector) inspect(ctx context.Context) bool {
	limited, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	tables, err := i.learn(limited, nil)
	var problems []sources.Problem
	if err == nil {
		problems, err = i.DB.Check(limited)
	}
	if err != nil {
		if ctx.Err() == nil {
			i.Logger.Warn("cannot compare the rules with their tables, or note the types of columns; a purge may need the database", "error", err)
		}
		return false
	}
	problems = slices.DeleteFunc(append(problems, i.Map.Check(tables)...), func(p sources.Problem) bool { return p.Warning })
	for _, p := range problems {
		i.Logger.Warn(i.Config.Redact(p.What), "remedy", p.Remedy)
	}
	i.Board.Problems(i.Name, problems)
	return len(problems) == 0
}

func (i *inspector) learn(ctx context.Context, seen []sources.TableInfo) ([]sources.TableInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	tables, err := i.DB.Tables(ctx)
	if err == nil {
		err = i.learning.Acquire(ctx, 1)
	}
	if err != nil {
		return nil, err
	}
	defer i.learning.Release(1)
	known, err := checkpoint.LoadColumns(ctx, i.Checkpoints, i.Name)
	if err != nil {
		return nil, err
	}
	i.Map.Learn(known, slices.Concat(tables, seen))
	return tables, checkpoint.SaveColumns(ctx, i.Checkpoints, i.Name, known)
}
