package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
)

// ErrStateLost ends a worker that has found part of its state gone, and has stored the gap. The next can run.
var ErrStateLost = errors.New("the stored state was removed")

// An identity is the ID that the checkpoints, the dead letters and the log each hold. If the checkpoints are gone,
// the next start is a gap in any case. The ID tells when they are there and one of the others is not.
type identity struct {
	checkpoints, letters state.Store
	// log is nil if the queue itself tells when it has been made anew.
	log state.Store
	// fresh is the ID for a deployment that has none.
	fresh string
	// lost stores a gap for every rule.
	lost func(ctx context.Context, reason string) error
	// confirmed is the ID that all have been seen to hold.
	confirmed string
	migrated  bool
}

// watchIdentity compares the IDs once a second.
func (w *Worker) watchIdentity(ctx context.Context) error {
	i := &identity{checkpoints: w.Checkpoints, letters: w.Backend.DeadLetters(), log: w.Backend.BesideLog(), fresh: rand.Text(), lost: w.lost}
	if i.log == nil { // the queue is shared, and workers that start together must choose the same
		i.fresh = w.Config.Name
	}
	return wait.Until(ctx, time.Second, func() (bool, error) {
		err := i.check(ctx)
		if err != nil && !errors.Is(err, ErrStateLost) {
			w.Logger.Debug("the stored state cannot be checked", "error", err)
			return false, nil
		}
		return false, err
	})
}

// check compares the IDs once. After a loss it stores the gap and writes the ID anew, and returns ErrStateLost if the worker was already running.
func (i *identity) check(ctx context.Context) error {
	stored, err := state.LoadDeployment(ctx, i.checkpoints)
	if err != nil {
		return err
	}
	loss, err := i.loss(ctx, stored)
	if err != nil {
		return err
	}
	if loss == "" && stored != "" {
		i.confirmed = stored
		return i.migrate(ctx)
	}
	// The gap comes first, since the missing ID is its evidence.
	if loss != "" {
		if err := i.lost(ctx, loss); err != nil {
			return err
		}
	}
	id := stored
	if id == "" || id == state.Damaged {
		id = i.fresh
	}
	if err := i.stamp(ctx, id); err != nil {
		return err
	}
	if i.confirmed != "" {
		return ErrStateLost
	}
	i.confirmed = id
	return nil
}

const lettersGone = "dead letters are gone, and may have held gaps"

// loss says what is gone, given the ID of the checkpoints, or returns "".
func (i *identity) loss(ctx context.Context, stored string) (string, error) {
	if stored == state.Damaged {
		return "some records of the checkpoints are damaged or lost", nil
	}
	if i.confirmed != "" && stored != i.confirmed {
		return "the checkpoints were removed under a running worker", nil
	}
	if stored == "" {
		gone, err := state.LostLettersBeforeID(ctx, i.checkpoints, i.letters)
		if gone {
			return lettersGone, err
		}
		return "", err
	}
	if id, err := state.LoadDeployment(ctx, i.letters); err != nil || id != stored {
		return lettersGone, err
	}
	if i.log != nil {
		if id, err := state.LoadDeployment(ctx, i.log); err != nil || id != stored {
			return "the log in state_dir is gone, and may have held deletes", err
		}
	}
	return "", nil
}

// stamp gives the checkpoints their ID last, so that a stop on the way does not look like a loss.
func (i *identity) stamp(ctx context.Context, id string) error {
	for _, store := range []state.Store{i.log, i.letters, i.checkpoints} {
		if store == nil {
			continue
		}
		if err := state.SaveDeployment(ctx, store, id); err != nil {
			return err
		}
	}
	return nil
}

// migrate removes the keys that did the ID's work in the last release.
func (i *identity) migrate(ctx context.Context) (err error) {
	if !i.migrated {
		err = errors.Join(state.RemoveWitnesses(ctx, i.checkpoints), state.RemoveWitnesses(ctx, i.letters))
		i.migrated = err == nil
	}
	return err
}
