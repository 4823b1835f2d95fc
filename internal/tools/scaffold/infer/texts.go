package infer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

const (
	// knownRows of all tables together are read, and at least minKnownRows of each.
	knownRows    = 300_000
	minKnownRows = 1000
	// A text is known by its first longestKnown bytes, if it has at least shortestKnown.
	shortestKnown = 6
	longestKnown  = 48
)

// knownTexts tells, of a cached value, which rows it shows. Each text is one that only a single row has.
type knownTexts struct {
	rows map[string]*knownRow
	// lengths has those of the texts that start alike.
	lengths map[string][]int
	// partly holds the tables that have more rows than were read.
	partly map[*table]bool
}

// A knownRow has no table if its text is in several rows.
type knownRow struct {
	*table
	numbers string
}

type foundText struct {
	*knownRow
	text string
}

// readTexts reads the first rows of each table that has texts, for knownTexts.
func (n *Inference) readTexts(ctx context.Context) error {
	n.known = knownTexts{rows: map[string]*knownRow{}, lengths: map[string][]int{}, partly: map[*table]bool{}}
	for i, t := range n.tables {
		n.Progress("reading texts", i, len(n.tables))
		if !slices.ContainsFunc(t.kinds, func(kinds map[sources.Kind]bool) bool { return kinds[sources.Text] }) {
			continue
		}
		left := max(knownRows/len(n.tables), minKnownRows)
		err := n.DB.Sweep(ctx, t.info.Table, t.fields, func(rows [][]sources.Value) error {
			for _, r := range rows {
				n.known.add(t, r)
			}
			left -= len(rows)
			if left < 0 {
				return errEnough
			}
			return nil
		})
		n.known.partly[t] = errors.Is(err, errEnough)
		if err != nil && !n.known.partly[t] {
			return fmt.Errorf("read %s: %w", t.Table, err)
		}
	}
	return nil
}

// add notes the texts of a row. One that another row has too then tells of neither.
func (k knownTexts) add(t *table, r row) {
	known := &knownRow{t, strings.Join(slices.Collect(maps.Keys(numbersOf(r))), " ")}
	for _, v := range r {
		if v.Kind != sources.Text || len(v.Text) < shortestKnown {
			continue
		}
		text := strings.Clone(v.Text[:min(len(v.Text), longestKnown)])
		if other := k.rows[text]; other != nil && other != known {
			k.rows[text] = &knownRow{}
			continue
		}
		k.rows[text] = known
		if start := text[:shortestKnown]; !slices.Contains(k.lengths[start], len(text)) {
			k.lengths[start] = append(k.lengths[start], len(text))
			slices.Sort(k.lengths[start])
		}
	}
}

// in returns the texts that a value holds, at each place the longest.
func (k knownTexts) in(one *sample) (found []foundText) {
	value := string(one.value.Plainest())
	for at := 0; at+shortestKnown <= len(value); at++ {
		for _, length := range slices.Backward(k.lengths[value[at:at+shortestKnown]]) {
			end := min(at+length, len(value))
			known := k.rows[value[at:end]]
			cutsNumber := length < longestKnown && end < len(value) && isDigit(value[end-1]) && isDigit(value[end])
			if known == nil || cutsNumber {
				continue
			}
			if known.table != nil {
				found = append(found, foundText{known, value[at:end]})
			}
			at = end - 1
			break
		}
	}
	return found
}
