package recognise

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/tools/scaffold/infer"
	"github.com/invalidator/invalidator/sources"
)

const (
	// maxRows of each result are looked at.
	maxRows = 200
	// firstSamples must show something of a result for the others to be tried.
	firstSamples = 3
	// maxChance is how likely it may be that the values hold a column's texts by chance.
	maxChance = 1e-4
)

// A trial is a statement with values for some of its slots, and what it gave for each sample.
type trial struct {
	*statement
	// inputs are by slot.
	inputs map[int]input
	rows   [][][]sources.Value
	// shown are the texts of its results that the values are believed to show.
	shown map[shownText]bool
}

// An input is a part of the key, or else a column of another trial's results.
type input struct {
	part   int
	from   *trial
	column int
}

type shownText struct {
	sample int
	text   string
}

// A search is for the statements of one shape, cut in one way.
type search struct {
	*Finder
	layout
	samples []infer.Reading
	// spelt has the numbers of each, once they have been asked for.
	spelt []map[string]bool
}

// values returns what an input is for a sample.
func (s *search) values(in input, sample int) (values []sources.Value) {
	if in.from == nil {
		return []sources.Value{{Kind: sources.Text, Text: s.parts[in.part][sample]}}
	}
	for _, row := range in.from.rows[sample] {
		if v := row[in.column]; v.Kind != sources.Null && !slices.ContainsFunc(values, func(other sources.Value) bool { return other.Text == v.Text }) {
			values = append(values, sources.Value{Kind: sources.Text, Text: v.Text})
		}
	}
	return values
}

// try returns nil unless the values show the results. A statement that fails is not the one.
func (s *search) try(ctx context.Context, st *statement, inputs map[int]input) *trial {
	t := &trial{statement: st, inputs: inputs, shown: map[shownText]bool{}}
	anyHeld := false
	withRows := 0
	for i := range s.samples {
		triedEnough := withRows == firstSamples || i == 2*firstSamples
		if st.slow || (triedEnough && !anyHeld) {
			return nil
		}
		rows, ok := s.run(ctx, t, i)
		if !ok {
			return nil
		}
		t.rows = append(t.rows, rows)
		for column := range t.width() {
			anyHeld = anyHeld || len(s.held(t, i, column, i)) > 0
		}
		withRows += min(len(rows), 1)
	}
	for column := range t.width() {
		s.noteShown(t, column)
	}
	if len(t.shown) == 0 {
		return nil
	}
	return t
}

// run runs a trial's statement with the values of one sample.
func (s *search) run(ctx context.Context, t *trial, sample int) (rows [][]sources.Value, ok bool) {
	var args []sources.Value
	counts := map[int]int{}
	for _, slot := range slices.Sorted(maps.Keys(t.inputs)) {
		values := s.values(t.inputs[slot], sample)
		if values == nil {
			return nil, true
		}
		counts[slot] = len(values)
		args = append(args, values...)
	}
	started := time.Now()
	rows, err := s.Deriver.Dictionary.Try(ctx, s.Deriver.Home, t.forTrial(counts), args, maxRows)
	t.slow = time.Since(started) >= sources.TrialTime
	return rows, err == nil
}

// width returns how many columns its results have, if it has had any.
func (t *trial) width() int {
	for _, rows := range t.rows {
		if len(rows) > 0 {
			return len(rows[0])
		}
	}
	return 0
}

// held returns those texts in a column of one sample's result that the value of some sample holds. What the key tells does not count.
func (s *search) held(t *trial, sample, column, holder int) (texts []string) {
	value := s.samples[holder].Value
	spelt, _ := value.Spelt()
	whole := strings.Trim(string(spelt), "\" \n")
	for _, row := range t.rows[sample] {
		v := row[column].Whole()
		inKey := slices.ContainsFunc(s.parts, func(part []string) bool { return strings.EqualFold(part[sample], v.Text) })
		if v.Kind == sources.Null || inKey || slices.Contains(texts, v.Text) {
			continue
		}
		var isHeld bool
		switch {
		case v.Text == whole:
			isHeld = true
		case v.Kind == sources.Integer:
			isHeld = s.numbers(holder)[strings.Trim(v.Text, "-0")] && strings.Contains(string(spelt), v.Text)
		default:
			isHeld = len(v.Text) >= 3 && value.Holds(v.Text)
		}
		if isHeld {
			texts = append(texts, v.Text)
		}
	}
	return texts
}

// numbers returns those that the value of a sample spells out.
func (s *search) numbers(sample int) map[string]bool {
	if s.spelt == nil {
		s.spelt = make([]map[string]bool, len(s.samples))
	}
	if s.spelt[sample] == nil {
		text, _ := s.samples[sample].Value.Spelt()
		s.spelt[sample] = infer.Numbers(sources.Value{Text: string(text)})
	}
	return s.spelt[sample]
}

// noteShown notes the texts of a column as shown if three values in four hold their own, and that is not likely to be chance.
// Chance is likely where the texts are short, and where the other values hold them too.
func (s *search) noteShown(t *trial, column int) {
	var shown []shownText
	chance := 1.0
	hits := 0
	tried := 0
	for i, rows := range t.rows {
		if !slices.ContainsFunc(rows, func(row []sources.Value) bool { return row[column].Kind != sources.Null && row[column].Text != "" }) {
			continue
		}
		tried++
		texts := s.held(t, i, column, i)
		if texts == nil {
			continue
		}
		hits++
		byLength := 1.0
		others := 0
		for _, text := range texts {
			shown = append(shown, shownText{i, text})
			byLength *= chanceOf(text)
		}
		for other := range t.rows {
			if other != i && len(s.held(t, i, column, other)) >= len(texts) {
				others++
			}
		}
		chance *= max(byLength, float64(others)/float64(max(len(t.rows)-1, 1)))
	}
	if 4*hits >= 3*tried && chance < maxChance {
		for _, text := range shown {
			t.shown[text] = true
		}
	}
}

// chanceOf returns about how likely any value is to hold a text.
func chanceOf(text string) float64 {
	switch {
	case len(text) >= 6:
		return 0.001
	case len(text) >= 3:
		return 0.03
	}
	return 0.2
}

// assignments returns the ways to give the parts of a key to the slots of a statement. A key with no parts has one, which gives nothing.
func assignments(slots, parts int) (all []map[int]input) {
	const most = 100
	all = []map[int]input{{}}
	for slot := range slots {
		for _, before := range all {
			for part := 0; part < parts && len(all) < most; part++ {
				next := maps.Clone(before)
				next[slot] = input{part: part}
				all = append(all, next)
			}
		}
	}
	return all[min(parts, 1):]
}
