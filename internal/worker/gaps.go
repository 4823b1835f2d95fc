package worker

import (
	"slices"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/letters"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

func (w *Worker) noteGap(rule string, kind sources.GapKind, reason string) {
	w.Logger.Warn("gap: some keys may be stale", "rule", rule, "kind", kind, "reason", reason)
	w.Board.Rule(rule, func(r *status.Rule) { r.Gaps[kind]++ })
}

// raise logs and counts gaps, stores those that are not ignored, and calls
// stored once that is done.
func (w *Worker) raise(gaps []keymap.Gap, stored func()) {
	for _, g := range gaps {
		w.noteGap(g.Rule, g.Kind, g.Reason)
	}
	w.store(gapLetters(w.Config, gaps), stored)
}

// raiseForAll raises a gap in history for every rule of one cache, or of all.
func (w *Worker) raiseForAll(cache, node, reason string, stored func()) {
	var gaps []keymap.Gap
	for _, r := range w.Config.Rules {
		if cache == "" || slices.Contains(r.Cache, cache) {
			gaps = append(gaps, keymap.Gap{Rule: r.Name, Kind: sources.GapHistory, Reason: reason})
			w.noteGap(r.Name, sources.GapHistory, reason)
		}
	}
	all := slices.DeleteFunc(gapLetters(w.Config, gaps), func(l letters.Draft) bool { return cache != "" && l.Cache != cache })
	for i := range all {
		all[i].Node = node
	}
	w.store(all, stored)
}

func (w *Worker) store(all []letters.Draft, stored func()) {
	if len(all) == 0 {
		stored()
		return
	}
	for i := range all {
		all[i].Reason = w.Redact(all[i].Reason)
	}
	w.ledger.Add(all, stored)
}

// gapLetters returns a letter for each cache of each gap that its rule does not ignore.
func gapLetters(cfg *config.Config, gaps []keymap.Gap) (all []letters.Draft) {
	for _, g := range gaps {
		rule := cfg.Rule(g.Rule)
		if slices.Contains(rule.IgnoreGaps, g.Kind) {
			continue
		}
		for _, cache := range rule.Cache {
			all = append(all, letters.Draft{Subject: letters.Subject{Type: letters.Gap, Kind: g.Kind, Cache: cache, Rule: g.Rule}, Reason: g.Reason})
		}
	}
	return all
}
