package infer

import (
	"maps"
	"slices"
	"unicode/utf8"
)

const (
	maxShapes = 2000
	maxPieces = 14
	// minKeys is how many must share a piece for it to be a word of their shape.
	minKeys = 3
	// maxWords is how many words in one place it takes to call them values.
	maxWords = 1000
)

// A shape is keys that agree in each piece, or else in that it varies.
type shape struct {
	pieces int
	keys   []place
}

// A piece is a word and the separators after it. One that varies has no word.
type piece struct {
	word, end string
}

// A place is a key and how much of it has been read.
type place struct {
	key string
	at  int
}

func inWord(c byte) bool {
	isLetter := 'a' <= c|0x20 && c|0x20 <= 'z'
	return isLetter || isDigit(c) || c >= utf8.RuneSelf
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func (p *place) next() piece {
	start := p.at
	for p.at < len(p.key) && inWord(p.key[p.at]) {
		p.at++
	}
	end := p.at
	for p.at < len(p.key) && !inWord(p.key[p.at]) {
		p.at++
	}
	return piece{word: p.key[start:end], end: p.key[end:p.at]}
}

// group splits keys piece by piece, all at one depth before any goes deeper.
func group(keys []string) (done []shape) {
	open := []shape{{keys: make([]place, len(keys))}}
	for i, key := range keys {
		open[0].keys[i].key = key
	}
	for len(open) > 0 {
		s := open[0]
		open = open[1:]
		room := maxShapes - len(done) - len(open)
		if room <= 0 || s.pieces == maxPieces || !slices.ContainsFunc(s.keys, func(p place) bool { return p.at < len(p.key) }) {
			done = append(done, s)
		} else {
			open = append(open, s.split(min(room, maxWords))...)
		}
	}
	return done
}

// split divides a shape by the next piece of its keys, into about room shapes at most. A rare word counts as one that varies.
func (s shape) split(room int) (parts []shape) {
	counts := map[piece]int{}
	for _, p := range s.keys {
		counts[p.next()]++
	}
	sizes := slices.DeleteFunc(slices.Sorted(maps.Values(counts)), func(n int) bool { return n < minKeys })
	least := minKeys
	if len(sizes) > room { // then the usual size is that of a value's
		least = max(10*sizes[len(sizes)/2], sizes[len(sizes)-room]+1)
	}
	indexes := map[piece]int{}
	for _, p := range s.keys {
		next := p.next()
		if counts[next] < least {
			next.word = ""
		}
		i, ok := indexes[next]
		if !ok {
			i = len(parts)
			indexes[next] = i
			parts = append(parts, shape{pieces: s.pieces + 1})
		}
		parts[i].keys = append(parts[i].keys, p)
	}
	return parts
}
