//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/survey"
)

// surveyPause is the rest between two surveys, each of which asks the database.
const surveyPause = 150 * time.Millisecond

// load returns w's configuration as it is now.
func (w worker) load() *config.Config {
	w.t.Helper()
	cfg, err := config.Load(w.Path("invalidator.yaml"), config.Everything)
	require.NoError(w.t, err)
	return cfg
}

// open returns all that w's configuration names, as a command would have it.
func (w worker) open(log io.Writer) *system.System {
	w.t.Helper()
	sys, err := system.Open(w.load(), log, true)
	require.NoError(w.t, err)
	return sys
}

// stored returns what `invalidator status` would print.
func (w worker) stored() (survey.Survey, error) {
	sys := w.open(io.Discard)
	defer sys.Close()
	return survey.Take(w.t.Context(), sys)
}

// awaitSurvey returns the first survey that passes a check.
func (w worker) awaitSurvey(what string, sys *system.System, check func(survey.Survey) error) (s survey.Survey) {
	w.t.Helper()
	lab.Await(w.t, what, func() (err error) {
		s, err = survey.Take(w.t.Context(), sys)
		if err == nil {
			err = check(s)
		}
		if err != nil {
			time.Sleep(surveyPause)
		}
		return err
	})
	return s
}

// settle waits until the last delete of all that has been written is done.
func (w worker) settle() survey.Survey {
	w.t.Helper()
	sys := w.open(io.Discard)
	defer sys.Close()
	return w.awaitSurvey("the worker to settle", sys, func(s survey.Survey) error {
		for _, source := range s.Sources {
			if err := hasCaughtUp(source); err != nil {
				return err
			}
		}
		for _, c := range s.Caches {
			if c.Backlog > 0 {
				w.awaitBacklog(sys, c.Name)
				return fmt.Errorf("%d records were queued", c.Backlog)
			}
		}
		return nil
	})
}

func hasCaughtUp(s survey.Source) error {
	return unless(s.LagSeconds <= 0 && s.Error == "" && s.Position != "", "%+v", s)
}

// awaitBacklog waits out the repeats in a cache, at less cost than surveys have.
func (w worker) awaitBacklog(sys *system.System, cache string) {
	w.t.Helper()
	lab.Await(w.t, "the queue of "+cache+" to empty", func() error {
		backlog, err := sys.Queue.Backlog(w.t.Context(), cache)
		if err != nil || backlog.Records == 0 {
			return err
		}
		time.Sleep(surveyPause)
		return fmt.Errorf("%d records are queued", backlog.Records)
	})
}

// parked waits until no gap is healing, and the dead letters are of just these kinds of gap, or types.
func (w worker) parked(want ...string) []status.Letter {
	w.t.Helper()
	sys := w.open(io.Discard)
	defer sys.Close()
	s := w.awaitSurvey(fmt.Sprint("the dead letters to be ", want), sys, func(s survey.Survey) error {
		healing := slices.ContainsFunc(s.DeadLetters, func(l status.Letter) bool { return l.Healing })
		return unless(!healing && slices.Equal(kindsOf(s.DeadLetters), want), "they are %+v", s.DeadLetters)
	})
	return s.DeadLetters
}

// kindsOf returns the kinds of gap, and the types of other dead letters, once each and in order.
func kindsOf(letters []status.Letter) (kinds []string) {
	for _, l := range letters {
		kinds = append(kinds, cmp.Or(string(l.Kind), string(l.Type)))
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

// healed returns the gaps that purges have closed.
func (w worker) healed() []state.Healed {
	w.t.Helper()
	sys := w.open(io.Discard)
	defer sys.Close()
	stored, err := sys.Checkpoints.Load(w.t.Context())
	require.NoError(w.t, err)
	return state.Snapshot(stored).Healed()
}
