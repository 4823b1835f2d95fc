package replay

import (
	"context"
	"slices"
	"sort"
	"time"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A history serves a source whose server drops its log once the worker has read it, as
// PostgreSQL does. The deletes for that part of the range are taken from the log of deletes.
type history struct {
	Replay
	log queue.History
}

// openHistory returns nil if the source needs none, or if what the workers have stored does not join up with what its server has.
func (r Replay) openHistory(ctx context.Context) (h *history, _ error) {
	_, holds := r.Source.DB.(sources.Holder)
	log, readable := r.System.Queue.(queue.History)
	if !holds || !readable {
		return h, nil
	}
	saved, err := state.LoadCheckpoint(ctx, r.System.Checkpoints, r.Source.Name)
	if err != nil {
		return nil, err
	}
	retention, err := r.Source.Retention(ctx, saved)
	if err == nil && retention != nil && retention.Lost == "" {
		h = &history{r, log}
	}
	return h, err
}

// serve publishes the deletes of the range that lie before the checkpoint, and reports the gaps that workers met there.
func (h *history) serve(ctx context.Context, out *output) error {
	values, err := h.System.Checkpoints.Load(ctx)
	if err != nil {
		return err
	}
	stored := state.Snapshot(values)
	saved, err := stored.Checkpoint(h.Source.Name)
	if err != nil {
		return err
	}
	if h.Source.DB.Reached(h.Range.From, saved.Position) || h.Range.Start.Time.After(saved.AsOf) {
		return nil
	}
	since, until, err := h.times(ctx, saved.Trail)
	if err != nil {
		return err
	}
	if since.IsZero() {
		h.lose(out, "the slot is past the position, and the log of deletes is not known to reach back to it")
		return nil
	}
	if saved.Trail.HadOtherRules(since, state.NewRuleSet(h.System.Config.RulesOf(h.Source.Name)).ID()) {
		h.lose(out, "a slot cannot go back, and the log of deletes has the keys of the rules as they were then")
	}
	for _, cache := range h.System.Caches {
		if h.Cache != "" && h.Cache != cache.Name {
			continue
		}
		whole, err := h.publish(ctx, out, cache.Name, since, until)
		if err != nil {
			return err
		}
		if !whole {
			h.lose(out, "a slot cannot go back, and the log of deletes no longer reaches to "+since.UTC().Format(time.RFC3339))
		}
	}
	return h.reportGaps(ctx, out, stored, since)
}

// times returns those between which the changes of the range were read. Since is zero if that is not known, and until if there is no end.
func (h *history) times(ctx context.Context, trail state.Trail) (since, until time.Time, err error) {
	// after returns the index of the first step that lies past a position.
	after := func(p sources.Position) int {
		return sort.Search(len(trail), func(i int) bool {
			step, failure := h.Source.Locate(ctx, sources.Target{Text: trail[i].Position})
			if failure != nil {
				err = failure
			}
			return !h.Source.DB.Reached(p, step)
		})
	}
	since = h.Range.Start.Time
	until = h.Range.End.Time
	if since.IsZero() {
		if i := after(h.Range.From); i > 0 {
			since = trail[i-1].ReadAt
		}
	}
	if h.Range.End.Text != "" {
		i := slices.IndexFunc(trail, func(step state.Step) bool { return step.Position == h.Range.Until.Text })
		if i < 0 {
			i = after(h.Range.Until)
		}
		if i < len(trail) {
			until = trail[i].ReadAt
		}
	}
	return since, until, err
}

func (h *history) publish(ctx context.Context, out *output, cache string, since, until time.Time) (whole bool, _ error) {
	return h.log.Since(ctx, cache, since, func(record queue.Record) error {
		h.Progress(record.Committed)
		if !until.IsZero() && record.Committed.After(until) {
			return nil
		}
		deletes := slices.DeleteFunc(record.Deletes.Unpack(nil), func(d sinks.Delete) bool { return !h.takes(h.System.Config.Rule(d.Rule)) })
		return out.publish(ctx, queue.Batch{Deletes: map[string][]sinks.Delete{cache: deletes}, Done: func() {}})
	})
}

// takes reports whether a rule, which may be nil, is one of those to replay.
func (h *history) takes(rule *config.Rule) bool {
	return rule != nil && rule.Source == h.Source.Name && (h.Rule == "" || h.Rule == rule.Name)
}

// lose reports a gap for every rule.
func (h *history) lose(out *output, reason string) {
	for _, rule := range h.System.Config.Rules {
		if h.takes(rule) {
			out.raise([]keymap.Gap{{Rule: rule.Name, Kind: sources.GapHistory, Reason: reason}}, "", func() {})
		}
	}
}

// reportGaps adds those that are open or have healed, since their keys are not in the log of deletes.
func (h *history) reportGaps(ctx context.Context, out *output, stored state.Snapshot, since time.Time) error {
	open, err := h.System.DeadLetters.List(ctx)
	if err != nil {
		return err
	}
	var gaps []keymap.Gap
	for _, l := range open {
		if l.Type == deadletter.Gap && l.Last.After(since) {
			gaps = append(gaps, keymap.Gap{Rule: l.Rule, Kind: l.Kind, Reason: l.Reason})
		}
	}
	for _, healed := range stored.Healed() {
		if healed.At.After(since) {
			gaps = append(gaps, keymap.Gap{Rule: healed.Rule, Kind: sources.GapKind(healed.Kind), Reason: healed.Reason})
		}
	}
	out.raise(slices.DeleteFunc(gaps, func(g keymap.Gap) bool { return !h.takes(h.System.Config.Rule(g.Rule)) }), "", func() {})
	return nil
}
