package apply

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
)

// The first countedInFull deletes of a template are all counted apart. After that only countedPerBatch are, since each costs a match.
const (
	countedInFull   = 10_000
	countedPerBatch = 16
)

// A hitFinder tells the board which templates find their keys in one cache. A sink counts hits by
// rule, so the deletes of a template go to it under a name of their own, until one of them has hit.
type hitFinder struct {
	board *status.Board

	mu sync.Mutex
	// unproven has the templates of each rule of which some have not hit yet, the most particular first.
	unproven map[string][]*template
}

// A template is one of a rule's, and what has been seen of it.
type template struct {
	status.Template
	// outline fits its keys.
	outline keymap.Shape
	// label is the name under which it is counted. It is empty if its keys cannot be told from another template's.
	label string
	// deletes counts those that were sent under the label, and hit says that one of them found its key.
	deletes int
	hit     bool
}

func newHitFinder(cfg *config.Config, cache string, board *status.Board) *hitFinder {
	h := &hitFinder{board: board, unproven: map[string][]*template{}}
	for _, r := range cfg.RulesFor(cache) {
		outlines := cfg.Sources[r.Source].Map.Outlines(r.Name, cache)
		var all []*template
		for i, outline := range outlines {
			t := &template{Template: status.Template{Rule: r.Name, Name: r.Spec.Keys[i].Name()}, outline: outline}
			twins := slices.DeleteFunc(slices.Clone(outlines), func(other keymap.Shape) bool { return other.Glob != outline.Glob })
			if len(outlines) == 1 {
				t.label = r.Name
			} else if len(twins) == 1 {
				t.label = r.Name + "\x00" + t.Name
			}
			all = append(all, t)
		}
		slices.SortStableFunc(all, func(a, b *template) int { return b.literalBytes() - a.literalBytes() })
		h.unproven[r.Name] = all
	}
	return h
}

func (t *template) literalBytes() int {
	return len(t.outline.Glob) - strings.Count(t.outline.Glob, "*")
}

func (t *template) isSought() bool { return t.label != "" && !t.hit }

// around returns a Deleter that counts hits on the way to another. First says that it makes first passes. A nil hitFinder counts nothing.
func (h *hitFinder) around(to sinks.Deleter, first bool) sinks.Deleter {
	if h == nil {
		return to
	}
	return scan.DeleterFunc(func(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
		labelled, counts := h.label(batch)
		result, err := to.Delete(ctx, labelled)
		if err == nil {
			h.note(counts, result, first)
		}
		return result, err
	})
}

// label returns the batch with the deletes of sought templates under their labels, and how many each of those has.
// It leaves the batch itself as it is.
func (h *hitFinder) label(batch []sinks.Delete) (labelled []sinks.Delete, counts map[*template]int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	labelled = batch
	if len(h.unproven) == 0 {
		return labelled, nil
	}
	counts = map[*template]int{}
	for from, to := range sinks.RunsOfRules(batch) {
		all := h.unproven[batch[from].Rule]
		if len(all) == 1 {
			counts[all[0]] += to - from
		}
		for i := from; i < to && len(all) > 1 && wantsMore(all, counts); i++ {
			fitting := slices.IndexFunc(all, func(t *template) bool { return t.outline.Fits(batch[i].Key) })
			if fitting < 0 || !all[fitting].isSought() {
				continue
			}
			if isShared := &labelled[0] == &batch[0]; isShared {
				labelled = slices.Clone(batch)
			}
			labelled[i].Rule = all[fitting].label
			counts[all[fitting]]++
		}
	}
	return labelled, counts
}

// wantsMore reports whether further deletes of a batch should be counted for the templates of one rule.
func wantsMore(all []*template, counts map[*template]int) bool {
	counted := 0
	fresh := true
	for _, t := range all {
		counted += counts[t]
		fresh = fresh && t.deletes < countedInFull
	}
	return fresh || counted < countedPerBatch
}

// note gives the hits of each label back to its rule, and tells the board. Only the deletes of a first pass that went well count as tries.
func (h *hitFinder) note(counts map[*template]int, result sinks.Result, first bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for t, deletes := range counts {
		hits := result.Hits[t.label]
		if t.label != t.Rule && hits > 0 {
			delete(result.Hits, t.label)
			result.Hits[t.Rule] += hits
		}
		t.deletes += deletes
		t.hit = t.hit || hits > 0
		if !first || len(result.Failures) > 0 {
			deletes = 0
		}
		h.board.Tried(t.Template, deletes, t.hit)
		if !slices.ContainsFunc(h.unproven[t.Rule], (*template).isSought) {
			delete(h.unproven, t.Rule)
		}
	}
}
