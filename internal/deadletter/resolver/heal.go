package resolver

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
)

// A healer purges the gaps of one cache. It purges each twice: at once, and again after the last
// repeat, since a slow reader may store an old value until then. Only the second resolves it.
type healer struct {
	*Resolver
	applier *apply.Applier
	gaps    map[string]*gap // by ID
	// record is what is to be stored, and saved what is.
	record, saved state.Healing
}

// A gap is a letter, and how far its healing has come. All times are this worker's own.
type gap struct {
	*deadletter.Letter
	// noticed is when its latest occurrence was, and purged when the last purge for it began.
	noticed, purged time.Time
	keys            int

	// failure is that of the last purge, which is tried again at retry.
	failure error
	retry   time.Time
	backoff time.Duration
	// doubts is that purge, if it left keys in doubt.
	doubts *purge
}

const maxBackoff = 45 * time.Second

// heal works until ctx ends. After each scan it rests for a little longer than that took.
func (h *healer) heal(ctx context.Context, open func() []*deadletter.Letter) error {
	err := wait.Retry(ctx, func(error) {}, func() error { // the worker reports outages
		stored, err := h.Checkpoints.Load(ctx)
		h.saved = state.Snapshot(stored).Healing(h.applier.Name)
		return err
	})
	h.record.Healed = h.saved.Healed
	for err == nil {
		began := time.Now()
		h.notice(open())
		h.purge(ctx)
		h.recount(ctx)
		h.save(ctx)
		err = wait.For(ctx, max(time.Since(began)*5/4, 100*time.Millisecond))
	}
	return err
}

func (h *healer) notice(open []*deadletter.Letter) {
	known := h.gaps
	h.gaps = make(map[string]*gap, len(known))
	for _, l := range open {
		if l.Cache != h.applier.Name || !h.heals(l) {
			continue
		}
		g := known[l.ID]
		if g == nil {
			g = &gap{}
		}
		if g.Letter == nil || !slices.Equal(g.Revisions, l.Revisions) {
			g.noticed, g.doubts = time.Now(), nil
		}
		g.Letter, h.gaps[l.ID] = l, g
	}
}

// heals reports whether a letter is a gap that its rule has purged at once.
func (r *Resolver) heals(l *deadletter.Letter) bool {
	rule := r.Config.Rule(l.Rule)
	return l.Type == deadletter.Gap && rule != nil && rule.OnGap.Purges(l.Kind)
}

// lastRepeat is when no reader of g's rule can store an old value any more.
func (h *healer) lastRepeat(g *gap) time.Time {
	return g.noticed.Add(slices.Max(append([]time.Duration{0}, h.applier.Delays(g.Rule)...)))
}

func (h *healer) due(g *gap, now time.Time) bool {
	switch last := h.lastRepeat(g); {
	case g.purged.Before(g.noticed):
		return now.Sub(g.purged) >= time.Second
	case g.purged.Before(last) && !now.Before(last):
		return true
	}
	return g.failure != nil && !errors.Is(g.failure, scan.ErrObstacle) && now.After(g.retry) && h.applier.Answers(g.Node)
}

func (h *healer) purge(ctx context.Context) {
	began := time.Now()
	var due []*gap
	var letters []*deadletter.Letter
	for _, g := range h.gaps {
		if h.due(g, began) {
			due, letters = append(due, g), append(letters, g.Letter)
		}
	}
	if len(due) == 0 {
		return
	}
	show := func(p *status.Purge) { h.applier.Board.Cache(h.applier.Name, func(c *status.Cache) { c.Purge = p }) }
	progress := func(removed int) { show(&status.Purge{Started: began, Gaps: len(due), Keys: removed}) }
	progress(0)
	p := h.purgeGaps(ctx, h.applier.Cache, letters, progress)
	show(nil)
	var healed []*gap
	for _, g := range due {
		final := !began.Before(h.lastRepeat(g))
		g.purged, g.keys = began, g.keys+p.Removed[g.Rule]
		switch err := p.failures[g.Rule]; {
		case errors.Is(err, errInDoubt) && final:
			g.doubts = p
			h.fail(ctx, g, err)
		case err != nil && !errors.Is(err, errInDoubt):
			h.fail(ctx, g, err)
		case final:
			healed = append(healed, g)
		default:
			g.failure = nil
		}
	}
	h.resolve(ctx, healed...)
}

// recount resolves the gaps whose keys in doubt have gone. It deletes nothing.
func (h *healer) recount(ctx context.Context) {
	for _, g := range h.gaps {
		if g.doubts == nil || time.Now().Before(g.retry) {
			continue
		}
		left, err := g.doubts.Recount(ctx, g.Rule)
		switch {
		case err != nil:
			h.fail(ctx, g, g.failure)
		case left > 0:
			h.fail(ctx, g, g.doubts.inDoubt(g.Rule, left))
		default:
			g.doubts = nil
			h.resolve(ctx, g)
		}
	}
}

func (h *healer) fail(ctx context.Context, g *gap, err error) {
	if ctx.Err() == nil && (g.failure == nil || g.failure.Error() != err.Error()) {
		h.applier.Logger.Error("cannot resolve a dead letter", "id", g.ID, "rule", g.Rule, "node", g.Node, "error", err)
	}
	g.backoff = min(2*g.backoff+time.Second, maxBackoff)
	g.failure, g.retry = err, time.Now().Add(g.backoff)
}

func (h *healer) resolve(ctx context.Context, healed ...*gap) {
	slices.SortFunc(healed, func(a, b *gap) int { return a.First.Compare(b.First) })
	letters := make([]*deadletter.Letter, len(healed))
	for i, g := range healed {
		letters[i] = g.Letter
	}
	err := h.DeadLetters.Remove(ctx, letters...)
	for _, g := range healed {
		if err != nil {
			h.fail(ctx, g, err)
			continue
		}
		g.failure = nil
		h.applier.Logger.Info("healed a gap", "id", g.ID, "rule", g.Rule, "kind", g.Kind, "keys", g.keys)
		h.record.Add(state.Healed{
			ID: g.ID, Kind: string(g.Kind), Cache: g.Cache, Rule: g.Rule, Reason: g.Reason,
			At: time.Now().UTC(), Seconds: max(time.Since(g.First), 0).Seconds(), Keys: g.keys,
		})
		g.keys = 0
	}
}

// save tells the other workers and the commands.
func (h *healer) save(ctx context.Context) {
	stuck := map[string]string{}
	for id, g := range h.gaps {
		if g.failure != nil {
			stuck[id] = h.Config.Redact(g.failure.Error())
		}
	}
	h.record.Stuck = stuck
	same := maps.Equal(stuck, h.saved.Stuck) && reflect.DeepEqual(h.record.Healed, h.saved.Healed)
	if !same && state.SaveHealing(ctx, h.Checkpoints, h.applier.Name, h.record) == nil {
		h.saved = h.record
	}
}
