package deadletter

import (
	"slices"

	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// Raise logs and counts gaps, stores those that their rules do not ignore, and
// calls stored once that is done. Position is the last one before them.
func (w *Writer) Raise(gaps []keymap.Gap, position string, stored func()) {
	all := w.draftGaps(gaps)
	for i := range all {
		all[i].Position = position
	}
	w.Add(all, stored)
}

// RaiseForAll raises a gap in history for every rule of one cache or, with no
// name, of all. Node may be empty.
func (w *Writer) RaiseForAll(cache, node, reason string, stored func()) {
	var gaps []keymap.Gap
	for _, r := range w.config.Rules {
		if cache == "" || slices.Contains(r.Cache, cache) {
			gaps = append(gaps, keymap.Gap{Rule: r.Name, Kind: sources.GapHistory, Reason: reason})
		}
	}
	all := slices.DeleteFunc(w.draftGaps(gaps), func(d Draft) bool { return cache != "" && d.Cache != cache })
	for i := range all {
		all[i].Node = node
	}
	w.Add(all, stored)
}

// draftGaps notes each gap, and returns a draft for each of its caches unless its rule ignores it.
func (w *Writer) draftGaps(gaps []keymap.Gap) (all []Draft) {
	for _, g := range gaps {
		w.noteGap(g.Rule, g.Kind, g.Reason)
		rule := w.config.Rule(g.Rule)
		if slices.Contains(rule.IgnoreGaps, g.Kind) {
			continue
		}
		for _, cache := range rule.Cache {
			all = append(all, Draft{Subject: Subject{Type: Gap, Kind: g.Kind, Cache: cache, Rule: g.Rule}, Reason: g.Reason, Scope: g.Scope})
		}
	}
	return all
}

// gapsFor returns the gaps that stand for dead letters past the cap. What has no
// rule of today's, such as an unreadable record, may be of any rule of its cache.
func (w *Writer) gapsFor(s Summary) (gaps []Summary) {
	rules := []string{s.Rule}
	if others := w.config.RulesFor(s.Cache); w.config.Rule(s.Rule) == nil && len(others) > 0 {
		rules = nil
		for _, r := range others {
			rules = append(rules, r.Name)
		}
	}
	s.Type, s.Kind, s.Reason = Gap, sources.GapIncomplete, "dead letters passed their cap: "+s.Reason
	for _, s.Rule = range rules {
		w.noteGap(s.Rule, s.Kind, "dead letters passed their cap")
		gaps = append(gaps, s)
	}
	return gaps
}

func (w *Writer) noteGap(rule string, kind sources.GapKind, reason string) {
	w.logger.Warn("gap: some keys may be stale", "rule", rule, "kind", kind, "reason", reason)
	w.monitor.Gap(rule, kind)
}
