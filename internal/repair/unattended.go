package repair

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
)

const (
	// A gap that cannot be stored is purged all the same: soon by the leader, and later by another worker,
	// whose passes the leader will make again.
	leadersPatience = time.Second
	othersPatience  = 10 * time.Second
	storeTimeout    = 5 * time.Second
)

// A Worker is the parts of a running worker that its repairs need.
type Worker struct {
	Appliers []*apply.Applier
	Election queue.Election
	Writer   *deadletter.Writer
	// Open returns the dead letters of a moment ago.
	Open func() []*deadletter.Letter
}

// Unattended resolves the dead letters that need no operator, until ctx ends. One worker
// leads that, and no cache waits for another.
func (r *Repairer) Unattended(ctx context.Context, w Worker) error {
	group, ctx := errgroup.WithContext(ctx)
	var leading atomic.Bool
	speller := r.newSpeller()
	group.Go(func() error { return speller.run(ctx) })
	var keepers []*keeper
	for _, a := range w.Appliers {
		k := &keeper{Repairer: r, worker: w, applier: a, notes: map[string]*note{}, keys: map[string]int{}}
		k.schedule = r.newSchedule(ctx, group, a.Cache, speller, nil)
		k.schedule.away = a.Away
		k.schedule.removed = k.count
		k.schedule.relistAfter = interval
		keepers = append(keepers, k)
		group.Go(func() error { return k.run(ctx, &leading) })
	}
	group.Go(func() error {
		return w.Election.Stand(ctx, "repair", queue.Candidate{Lead: func(ctx context.Context) error {
			leading.Store(true)
			defer leading.Store(false)
			return r.redoFailed(ctx, w)
		}})
	})
	err := group.Wait()
	for _, k := range keepers {
		k.schedule.close()
	}
	return err
}

// A keeper has the schedule of one cache work for its open gaps, stores how far that has come, and closes those that have healed.
type keeper struct {
	*Repairer
	worker   Worker
	applier  *apply.Applier
	schedule *schedule

	// loaded is when this term as the leader took up the stored progress, or zero.
	loaded time.Time
	// letters are the gaps that it works for, and placed is when their scopes were last found.
	letters []openLetter
	placed  time.Time
	// notes are by the ID of an occurrence.
	notes map[string]*note
	// keys counts, by letter, those that its purges have deleted.
	keys  map[string]int
	purge *status.Purge

	// healing is what the other workers are to be told, and told what they have been.
	healing, told state.Healing
	nextSave      time.Time
}

type openLetter struct {
	*deadletter.Letter
	gaps []*gap
	// closed says that it has been removed, which the list does not show yet.
	closed bool
}

// A note is what is known of an occurrence, which may have left the list or not be in it yet.
type note struct {
	noticed, listed time.Time
	healed          bool
	purgedOnce      bool
	gap             *gap
}

// run notices and purges gaps until ctx ends. Only while this worker leads the repairs does it close them and save its progress.
func (k *keeper) run(ctx context.Context, leading *atomic.Bool) error {
	err := wait.Every(ctx, tick, func() {
		if !leading.Load() {
			k.loaded = time.Time{}
		} else if k.loaded.IsZero() {
			k.load(ctx)
		}
		k.notice(ctx)
		k.schedule.step()
		k.noteFirstPasses()
		k.show()
		if !k.loaded.IsZero() && ctx.Err() == nil {
			k.close(ctx)
			k.save(ctx)
		}
	})
	if !k.loaded.IsZero() {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		k.nextSave = time.Time{}
		k.save(last)
	}
	return err
}

// load takes up what the last leader has stored. Its clock may have been ahead.
func (k *keeper) load(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	progress, err := state.LoadRepair(ctx, k.Checkpoints, k.applier.Name)
	if err != nil { // the worker reports outages
		return
	}
	stored, err := k.Checkpoints.Load(ctx)
	if err != nil {
		return
	}
	k.told = state.Snapshot(stored).Healing(k.applier.Name)
	k.healing = k.told
	k.loaded = time.Now()
	healed := progress.HealedSet()
	for id, noticed := range progress.Noticed {
		k.notes[id] = &note{noticed: earlier(noticed, k.loaded), listed: k.loaded, healed: healed[id]}
	}
	maps.Copy(k.keys, progress.Keys)
	k.letters = nil
	k.schedule.resume(progress.Scopes)
}

// notice hands the schedule the gaps of now, if they have changed. Once a second it looks at the nodes, too.
func (k *keeper) notice(ctx context.Context) {
	open := k.worker.Writer.Unstored(othersPatience)
	if !k.loaded.IsZero() {
		open = slices.Concat(k.worker.Open(), k.worker.Writer.Unstored(leadersPatience))
	}
	open = slices.DeleteFunc(open, func(l *deadletter.Letter) bool { return l.Cache != k.applier.Name || !k.heals(l) })
	same := func(known openLetter, l *deadletter.Letter) bool {
		return l.Revisions != nil && slices.Equal(known.Revisions, l.Revisions)
	}
	if !slices.EqualFunc(k.letters, open, same) {
		k.read(open)
	} else if time.Since(k.placed) < time.Second {
		return
	}
	k.placed = time.Now()
	var gaps []*gap
	listed := map[*gap]bool{}
	for _, l := range k.letters {
		for _, g := range l.gaps {
			if !listed[g] {
				listed[g] = true
				gaps = append(gaps, g)
			}
			k.notes[g.id].listed = k.placed
		}
	}
	k.schedule.want(ctx, gaps)
	for id, n := range k.notes {
		if k.placed.Sub(n.listed) > remembered {
			delete(k.notes, id)
			k.schedule.changed = true
		}
	}
	if time.Since(k.loaded) > storeTimeout { // until then the list may not have been read
		k.forgetCounts()
	}
}

// forgetCounts drops those of the letters that a command has closed.
func (k *keeper) forgetCounts() {
	open := map[string]bool{}
	for _, l := range k.letters {
		open[l.ID] = true
	}
	maps.DeleteFunc(k.keys, func(id string, _ int) bool { return !open[id] })
}

// read takes the open letters, and keeps the gaps of each that has not changed.
func (k *keeper) read(open []*deadletter.Letter) {
	known := map[string]openLetter{}
	for _, l := range k.letters {
		if l.Revisions != nil {
			known[l.ID] = l
		}
	}
	k.letters = make([]openLetter, len(open))
	for i, l := range open {
		if last, ok := known[l.ID]; ok && slices.Equal(last.Revisions, l.Revisions) {
			k.letters[i] = last
			continue
		}
		k.letters[i].Letter = l
		for _, o := range l.Occurrences() {
			k.letters[i].gaps = append(k.letters[i].gaps, k.gapOf(l, o))
		}
	}
}

func (k *keeper) gapOf(l *deadletter.Letter, o deadletter.Occurrence) *gap {
	n := k.notes[o.ID]
	if n == nil {
		n = &note{noticed: time.Now()}
		k.notes[o.ID] = n
		k.schedule.changed = true
	}
	if n.gap == nil {
		n.gap = newGap(l, o, n.noticed)
		n.gap.lastRepeat = n.noticed.Add(slices.Max(append([]time.Duration{0}, k.applier.Delays(l.Rule)...)))
		n.gap.unhurried = l.Kind.Unhurried()
		n.gap.healed = n.healed
	}
	return n.gap
}

// noteFirstPasses also looks at the occurrences whose place a later one has taken, since somebody may wait for them.
func (k *keeper) noteFirstPasses() {
	for _, n := range k.notes {
		if !n.purgedOnce && n.gap != nil && n.gap.purgedOnce() {
			n.purgedOnce = true
			k.schedule.changed = true
		}
	}
}

// count is the schedule's removed.
func (k *keeper) count(s *scope, keys int) {
	counted := map[string]bool{}
	for _, g := range s.gaps {
		if !counted[g.letter] {
			counted[g.letter] = true
			k.keys[g.letter] += keys
		}
	}
	if k.purge != nil {
		k.purge.Keys += keys
	}
	k.schedule.changed = true
}

// show tells the board of the passes that are under way.
func (k *keeper) show() {
	letters := map[string]status.GapPurge{}
	for _, s := range k.schedule.ordered {
		for _, g := range s.gaps {
			if s.working && !s.recounting {
				letters[g.letter] = status.GapPurge{Keys: k.keys[g.letter], Running: true}
			}
		}
	}
	var shown *status.Purge
	switch {
	case len(letters) == 0 && k.purge == nil:
		return
	case len(letters) == 0:
		k.purge = nil
	case k.purge == nil:
		k.purge = &status.Purge{Started: time.Now()}
		fallthrough
	default:
		k.purge.Gaps = len(letters)
		shown = new(*k.purge)
		shown.Letters = letters
		for id, keys := range k.keys {
			letters[id] = status.GapPurge{Keys: keys, Running: letters[id].Running}
		}
	}
	k.applier.Board.Cache(k.applier.Name, func(c *status.Cache) { c.Purge = shown })
}

// close removes the letters whose occurrences have all healed.
func (k *keeper) close(ctx context.Context) {
	var healed []*openLetter
	var letters []*deadletter.Letter
	for i, l := range k.letters {
		if l.Revisions != nil && !l.closed && !slices.ContainsFunc(l.gaps, func(g *gap) bool { return !g.healed }) {
			healed = append(healed, &k.letters[i])
			letters = append(letters, l.Letter)
		}
	}
	if len(healed) == 0 || k.DeadLetters.Remove(ctx, letters...) != nil { // the worker reports outages
		return
	}
	for _, l := range healed {
		l.closed = true
		k.applier.Logger.Info("healed a gap", "id", l.ID, "rule", l.Rule, "kind", l.Kind, "keys", k.keys[l.ID])
		k.healing.Add(state.Healed{
			ID:      l.ID,
			Kind:    string(l.Kind),
			Cache:   l.Cache,
			Rule:    l.Rule,
			Reason:  l.Reason,
			At:      time.Now().UTC(),
			Seconds: max(time.Since(l.First), 0).Seconds(),
			Keys:    k.keys[l.ID],
		})
		delete(k.keys, l.ID)
		k.schedule.changed = true
	}
}

// save tells the next leader how far the purges have come, and the other workers and the commands what holds them up.
// It takes at most a fifth of the time.
func (k *keeper) save(ctx context.Context) {
	began := time.Now()
	if began.Before(k.nextSave) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if k.schedule.changed && state.SaveRepair(ctx, k.Checkpoints, k.applier.Name, k.progress()) == nil {
		k.schedule.changed = false
	}
	k.noteObstacles()
	same := maps.Equal(k.healing.Stuck, k.told.Stuck) && reflect.DeepEqual(k.healing.Healed, k.told.Healed)
	if !same && state.SaveHealing(ctx, k.Checkpoints, k.applier.Name, k.healing) == nil {
		k.told = k.healing
	}
	k.nextSave = time.Now().Add(min(4*time.Since(began), time.Second))
}

func (k *keeper) progress() state.Repair {
	progress := state.Repair{Noticed: map[string]time.Time{}, Keys: maps.Clone(k.keys), Scopes: k.schedule.progress()}
	for id, n := range k.notes {
		progress.Noticed[id] = n.noticed.UTC()
		if n.healed || (n.gap != nil && n.gap.healed) {
			progress.Healed = append(progress.Healed, id)
		} else if n.purgedOnce {
			progress.PurgedOnce = append(progress.PurgedOnce, id)
		}
	}
	slices.Sort(progress.PurgedOnce)
	slices.Sort(progress.Healed)
	return progress
}

func (k *keeper) noteObstacles() {
	stuck := map[string]string{}
	for _, l := range k.letters {
		err := failureOf(l.gaps)
		passing := errors.Is(err, sinks.ErrChanged) && time.Since(l.First) < failoverTime
		if err == nil || l.closed || passing {
			continue
		}
		stuck[l.ID] = k.Config.Redact(err.Error())
		if stuck[l.ID] != k.healing.Stuck[l.ID] {
			k.applier.Logger.Error("cannot resolve a dead letter", "id", l.ID, "rule", l.Rule, "node", l.Node, "error", err)
		}
	}
	k.healing.Stuck = stuck
}
