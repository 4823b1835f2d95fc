package barrier

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
)

// letters are the dead letters of some caches that one wait has to outlast. Those that arise during it do not count.
type letters struct {
	*Barrier
	caches []string
	// strict makes it an error if one needs an operator. Otherwise that one is passed over.
	strict bool
	// healed asks for the last pass of each gap instead of the first, and unhurried for those gaps too.
	healed, unhurried bool

	// gaps has, by the ID of a letter, the sets of occurrences that it has been seen with. A later
	// occurrence stands for an earlier one, so it is enough that one set has had its pass.
	gaps map[string][][]string
}

// obstacle says which letter still stands in the way, or "".
func (ls *letters) obstacle(ctx context.Context) (string, error) {
	open, err := ls.DeadLetters.List(ctx)
	if err != nil {
		return "", err
	}
	var gaps []*deadletter.Letter
	failed := ""
	for _, l := range open {
		switch {
		case l.Harmless, l.Type != deadletter.Damaged && !slices.Contains(ls.caches, l.Cache):
		case l.Type == deadletter.Failed:
			failed = fmt.Sprintf("deletes have failed in cache %s, and are made when it answers: %s", l.Cache, l.Reason)
		case l.Type == deadletter.Gap && ls.Config.Heals(l.Rule, l.Kind):
			if ls.unhurried || !l.Kind.Unhurried() {
				gaps = append(gaps, l)
			}
		case ls.strict:
			return "", wait.Final(needsOperator(l))
		}
	}
	// Failed deletes can still turn into a gap.
	if ls.gaps == nil && failed != "" {
		return failed, nil
	}
	ls.note(gaps)
	return ls.unpurged(ctx, gaps)
}

func needsOperator(l *deadletter.Letter) error {
	what := "a dead letter is open"
	if l.Type == deadletter.Gap {
		what = "a gap is parked for rule " + l.Rule
	}
	return fmt.Errorf("%s: %s; run `invalidator dead-letters retry %s`", what, l.Reason, l.ID)
}

// note takes the gaps that are open now.
func (ls *letters) note(open []*deadletter.Letter) {
	first := ls.gaps == nil
	still := map[string][][]string{}
	for _, l := range open {
		seen, counts := ls.gaps[l.ID]
		if !counts && !first {
			continue
		}
		var ids []string
		for _, o := range l.Occurrences() {
			ids = append(ids, o.ID)
		}
		if len(seen) == 0 || !slices.Equal(seen[len(seen)-1], ids) {
			seen = append(seen, ids)
		}
		still[l.ID] = seen
	}
	ls.gaps = still
}

// unpurged describes the first of the noted gaps that has yet to have its pass, and forgets those before it.
func (ls *letters) unpurged(ctx context.Context, open []*deadletter.Letter) (obstacle string, _ error) {
	if len(ls.gaps) == 0 {
		return "", nil
	}
	values, err := ls.Checkpoints.Load(ctx)
	if err != nil {
		return "", err
	}
	stored := state.Snapshot(values)
	purged := map[string]bool{}
	stuck := map[string]string{}
	for _, cache := range ls.caches {
		progress := stored.Repair(cache)
		maps.Copy(purged, progress.HealedSet())
		for _, id := range progress.PurgedOnce {
			purged[id] = !ls.healed
		}
		maps.Copy(stuck, stored.Healing(cache).Stuck)
	}
	allPurged := func(ids []string) bool { return !slices.ContainsFunc(ids, func(id string) bool { return !purged[id] }) }
	for _, l := range open {
		seen, counts := ls.gaps[l.ID]
		obstacle = strings.TrimSuffix(fmt.Sprintf("a gap of rule %s in cache %s has not been purged: %s; %s", l.Rule, l.Cache, l.Reason, stuck[l.ID]), "; ")
		switch {
		case !counts, slices.ContainsFunc(seen, allPurged):
		case !state.IsForGood(stuck[l.ID]):
			return obstacle, nil
		case ls.strict:
			return "", wait.Final(errors.New(obstacle))
		}
		delete(ls.gaps, l.ID)
	}
	return "", nil
}
