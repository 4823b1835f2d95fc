package infer

import (
	"context"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/tools/serial"
	"github.com/invalidator/invalidator/sources"
)

// A Reading is a cached value, and what it shows.
type Reading struct {
	Key   string
	Value serial.Value
	// Texts are those in it that a single row is known to have, each with that row's table.
	Texts map[string]sources.Table
}

// Read returns the values of those of some keys that are texts or hashes.
func (n *Inference) Read(ctx context.Context, keys []string) (readings []Reading, _ error) {
	s := newSampler(n.Cache)
	err := s.read(ctx, keys)
	for _, one := range s.all {
		if strings.Contains(one.text, inField) {
			continue
		}
		r := Reading{Key: one.text, Value: one.value, Texts: map[string]sources.Table{}}
		for _, found := range n.known.in(one) {
			r.Texts[found.text] = found.Table
		}
		readings = append(readings, r)
	}
	return readings, err
}

// IsRowText reports whether a word of a key may be the text of a row. That of a table's name is not taken for one.
func (n *Inference) IsRowText(word string) bool {
	return n.texts[strings.ToLower(word)] && !slices.ContainsFunc(n.tables, func(t *table) bool { return t.namedIn(word) })
}

// Numbers returns the runs of digits in some values, without the zeros that a format may add.
func Numbers(values ...sources.Value) map[string]bool { return numbersOf(values) }

// Vary cuts the literal text of a key into pieces, of which each second is the glob for a page, a language or the like.
func Vary(text string, afterValue bool) (pieces []string) {
	for _, s := range varyText(text, afterValue) {
		pieces = append(pieces, s.text+s.wild)
	}
	return pieces
}

// MayBeList reports whether a key has only words that no row is known to hold.
func (n *Inference) MayBeList(key string) bool {
	return listKey.MatchString(key) && printable.MatchString(key) && !n.namesRow(key)
}
