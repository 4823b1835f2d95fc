package worker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
)

// ErrStateLost ends a worker that has found its state gone, and has stored again what it knew. The next can run.
var ErrStateLost = errors.New("the stored state was removed")

// A guard notices that a store has been emptied, which would look like a first start or like gaps that have healed.
// Each store holds a witness, and the dead letters get theirs first.
type guard struct {
	checkpoints, letters state.Store
	// lost stores a gap for every rule.
	lost func(ctx context.Context, reason string) error
	// These are what the stores held when both last had their witness.
	knownCheckpoints, knownLetters map[string][]byte
}

func (w *Worker) guardStores(ctx context.Context) error {
	g := &guard{checkpoints: w.Checkpoints, letters: w.Backend.DeadLetters(), lost: w.lost}
	for {
		err := g.look(ctx)
		if errors.Is(err, ErrStateLost) {
			return err
		} else if err != nil {
			w.Logger.Debug("the stored state cannot be checked", "error", err)
		}
		if err := wait.For(ctx, time.Second); err != nil {
			return err
		}
	}
}

func (g *guard) look(ctx context.Context) error {
	checkpoints, err := g.checkpoints.Load(ctx)
	if err != nil {
		return err
	}
	letters, err := g.letters.Load(ctx)
	switch witnessed := checkpoints[state.WitnessKey] != nil; {
	case err != nil:
		return err
	case witnessed && letters[state.WitnessKey] != nil:
		g.knownCheckpoints, g.knownLetters = checkpoints, letters
		return nil
	case witnessed:
		return g.restore(ctx, checkpoints, letters, "the dead letters are gone, and may have held gaps")
	case g.knownCheckpoints != nil:
		return cmp.Or(g.restore(ctx, checkpoints, letters, "the stored state was removed under a running worker"), ErrStateLost)
	}
	if err := g.witness(ctx); err != nil {
		return err
	}
	g.knownCheckpoints, g.knownLetters = checkpoints, letters
	return nil
}

// restore writes what is known and missing. The witnesses come last, since their absence is the evidence.
func (g *guard) restore(ctx context.Context, checkpoints, letters map[string][]byte, reason string) error {
	missing := func(known, present map[string][]byte) map[string][]byte {
		values := map[string][]byte{}
		for key, value := range known {
			if present[state.WitnessKey] == nil && present[key] == nil && key != state.WitnessKey {
				values[key] = value
			}
		}
		return values
	}
	if err := errors.Join(g.checkpoints.Write(ctx, missing(g.knownCheckpoints, checkpoints)), g.letters.Write(ctx, missing(g.knownLetters, letters))); err != nil {
		return err
	}
	if err := g.lost(ctx, reason); err != nil {
		return err
	}
	return g.witness(ctx)
}

func (g *guard) witness(ctx context.Context) error {
	if err := state.SaveMark(ctx, g.letters, state.WitnessKey); err != nil {
		return err
	}
	return state.SaveMark(ctx, g.checkpoints, state.WitnessKey)
}
