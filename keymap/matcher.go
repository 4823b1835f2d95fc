package keymap

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// maxSplits bounds the ways of dividing one key that are held against a matcher's ties.
const maxSplits = 10_000

// A matcher tells the texts that a template can render. A text fits if it can be divided among the pieces,
// and the pieces that show the same value agree.
type matcher struct {
	pieces []piece
	ties   []tie
}

// A piece is literal text or, if fits is set, a placeholder or part of a glob.
type piece struct {
	text string
	fits func(string) bool
	// part is the placeholder, if it is one.
	part *part
}

// A tie is the pieces that show one value, as both placeholders of "user:{id|mod:16}:{id}" do.
type tie struct {
	pieces []int
	// values returns all that the value may be, given the text of each of the matcher's pieces.
	values func(texts []string) []sources.Value
}

// head returns the literal text with which every text starts.
func (m matcher) head() (head string) {
	for _, p := range m.pieces {
		if p.fits != nil {
			break
		}
		head += p.text
	}
	return head
}

func (m matcher) fits(text string) bool {
	if !(&division{matcher: m}).continues(0, text) {
		return false
	}
	return len(m.ties) == 0 || (&division{matcher: m, texts: make([]string, len(m.pieces))}).continues(0, text)
}

// A division is one search for a way to divide a text.
type division struct {
	matcher
	// texts has that of each piece so far. It is nil if the ties do not count.
	texts  []string
	splits int
	// deadEnds holds the pieces, and the lengths of the rest of the text, from which no way leads on.
	deadEnds map[[2]int]bool
}

// continues reports whether the rest of the text fits the pieces from one on.
func (d *division) continues(index int, rest string) bool {
	switch {
	case index == len(d.pieces):
		return rest == "" && d.agrees()
	case d.pieces[index].fits == nil:
		after, ok := strings.CutPrefix(rest, d.pieces[index].text)
		return ok && d.continues(index+1, after)
	case index == len(d.pieces)-1:
		return d.takes(index, rest, len(rest))
	case d.deadEnds[[2]int{index, len(rest)}]:
		return false
	}
	for length := range len(rest) + 1 {
		if strings.HasPrefix(rest[length:], d.pieces[index+1].text) && d.takes(index, rest, length) {
			return true
		}
	}
	if d.texts == nil { // with ties, the way on depends on the way here
		if d.deadEnds == nil {
			d.deadEnds = map[[2]int]bool{}
		}
		d.deadEnds[[2]int{index, len(rest)}] = true
	}
	return false
}

// takes reports whether the text fits if a piece takes so many bytes of its rest.
func (d *division) takes(index int, rest string, length int) bool {
	if d.texts != nil {
		d.texts[index] = rest[:length]
		d.splits++
	}
	if d.splits > maxSplits {
		return true
	}
	return d.pieces[index].fits(rest[:length]) && d.continues(index+1, rest[length:])
}

// agrees reports whether each tie has a value that gives all of its pieces their texts.
func (d *division) agrees() bool {
	if d.texts == nil {
		return true
	}
	for _, t := range d.ties {
		if !slices.ContainsFunc(t.values(d.texts), func(v sources.Value) bool { return d.shows(t, v) }) {
			return false
		}
	}
	return true
}

func (d *division) shows(t tie, v sources.Value) bool {
	for _, index := range t.pieces {
		shown, err := d.pieces[index].part.filter(v)
		if err != nil || shown.Kind == sources.Null || shown.Text != d.texts[index] {
			return false
		}
	}
	return true
}
