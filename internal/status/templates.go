package status

import (
	"cmp"
	"slices"
)

const (
	// enoughMisses is how many deletes without a hit mark a template.
	enoughMisses = 100
	// maxTemplates bounds those in a report.
	maxTemplates = 200
)

// A Template is one of a rule's.
type Template struct {
	Rule string `json:"rule"`
	Name string `json:"template"`
}

// A TemplateCount is its first deletes.
type TemplateCount struct {
	Template
	Deletes int64 `json:"deletes"`
}

// templates has the count of each that has had deletes, or hasHit.
type templates map[Template]int64

const hasHit = -1

// Tried counts some first deletes of a template, and notes whether any of them, or of their repeats, found its key.
func (b *Board) Tried(t Template, deletes int, hit bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if hit {
		b.templates[t] = hasHit
	} else if b.templates[t] != hasHit {
		b.templates[t] += int64(deletes)
	}
}

// report returns a Report's Missing and Hitting, given those of the other workers.
func (all templates) report(others []Report) (missing []TemplateCount, hitting []Template) {
	for t, deletes := range all {
		if deletes > 0 {
			missing = append(missing, TemplateCount{t, deletes})
		}
	}
	slices.SortFunc(missing, func(a, b TemplateCount) int {
		mostDeletesFirst := cmp.Compare(b.Deletes, a.Deletes)
		return cmp.Or(mostDeletesFirst, cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Name, b.Name))
	})
	for _, r := range others {
		for _, t := range r.Missing {
			if all[t.Template] == hasHit && !slices.Contains(hitting, t.Template) {
				hitting = append(hitting, t.Template)
			}
		}
	}
	return missing[:min(len(missing), maxTemplates)], hitting
}

// markNeverHit adds up what all the workers have counted.
func markNeverHit(rules []Rule, workers []Report) {
	deletes := map[Template]int64{}
	for _, r := range workers {
		for _, t := range r.Missing {
			deletes[t.Template] += t.Deletes
		}
	}
	for _, r := range workers {
		for _, t := range r.Hitting {
			delete(deletes, t)
		}
	}
	marked := map[string][]string{}
	for t, n := range deletes {
		if n >= enoughMisses {
			marked[t.Rule] = append(marked[t.Rule], t.Name)
		}
	}
	for i := range rules {
		rules[i].NeverHit = marked[rules[i].Name]
		slices.Sort(rules[i].NeverHit)
	}
}
