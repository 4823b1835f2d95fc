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
	w.RaiseForNode(sources.GapHistory, cache, node, reason, stored)
}

// RaiseForNode is RaiseForAll for any kind of gap.
func (w *Writer) RaiseForNode(kind sources.GapKind, cache, node, reason string, stored func()) {
	var gaps []keymap.Gap
	for _, r := range w.config.Rules {
		if cache == "" || slices.Contains(r.Cache, cache) {
			gaps = append(gaps, keymap.Gap{Rule: r.Name, Kind: kind, Reason: reason})
		}
	}
	all := slices.DeleteFunc(w.draftGaps(gaps), func(d Draft) bool { return cache != "" && d.Cache != cache })
	for i := range all {
		all[i].Node = node
	}
	w.Add(all, stored)
}

// RaiseForSource raises a gap for every rule of a source, in the caches that are wanted.
func (w *Writer) RaiseForSource(source string, g sources.Gap, wanted func(cache string) bool, stored func()) {
	var gaps []keymap.Gap
	for _, r := range w.config.RulesOf(source) {
		if slices.ContainsFunc(r.Cache, wanted) {
			gaps = append(gaps, keymap.Gap{Rule: r.Name, Kind: g.Kind, Reason: g.Reason})
		}
	}
	all := slices.DeleteFunc(w.draftGaps(gaps), func(d Draft) bool { return !wanted(d.Cache) })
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

// addGapsFor adds the gaps that stand for unreadable records past the cap, which may be of any rule of their cache.
func (w *Writer) addGapsFor(records Summary, to drafts) {
	gap := records
	gap.Type = Gap
	gap.Kind = sources.GapIncomplete
	gap.Reason = "dead letters passed their cap: " + records.Reason
	for _, r := range w.config.RulesFor(records.Cache) {
		gap.Rule = r.Name
		w.noteGap(gap.Rule, gap.Kind, "dead letters passed their cap")
		to.add(gap).scopes.add(newScope(keymap.Scope{}))
	}
}

func (w *Writer) noteGap(rule string, kind sources.GapKind, reason string) {
	w.logger.Warn("gap: some keys may be stale", "rule", rule, "kind", kind, "reason", reason)
	w.monitor.Gap(rule, kind)
}
