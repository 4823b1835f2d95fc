package infer

import (
	"context"
	"math/rand/v2"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/invalidator/invalidator/internal/tools/serial"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

const (
	// Of each shape so many keys are read, and so many of those tried on every table.
	samplesPerShape = 16
	probesPerShape  = 4
	// fieldsPerHash are sampled of one that is tried on every table.
	fieldsPerHash = 6
	maxKeyBytes   = 300
	maxTokens     = 60
	keysPerRead   = 100
	// inField stands between a key and its field.
	inField = "\x00"
)

// A sample is a key, or one field of a hash, with its value.
type sample struct {
	// text is the key, and any field after inField.
	text  string
	value serial.Value
	// tokens are the parts of text that may come from a row.
	tokens []string
}

// A sampler reads each key once.
type sampler struct {
	cache  sinks.Follower
	random *rand.Rand
	all    []*sample
	byKey  map[string][]*sample
	// byToken has some keys for each token.
	byToken map[string][]string
}

func newSampler(cache sinks.Follower) *sampler {
	return &sampler{cache: cache, byKey: map[string][]*sample{}, byToken: map[string][]string{}}
}

// sample reads some keys of each shape, and returns those to try on every table.
func (s *sampler) sample(ctx context.Context, shapes []shape) (probes []*sample, err error) {
	for _, shape := range shapes {
		var keys []string
		for i := range min(len(shape.keys), samplesPerShape) {
			j := i + s.random.IntN(len(shape.keys)-i)
			shape.keys[i], shape.keys[j] = shape.keys[j], shape.keys[i]
			keys = append(keys, shape.keys[i].key)
		}
		if err := s.read(ctx, keys); err != nil {
			return nil, err
		}
		if len(shape.keys) > samplesPerShape { // a few keys that fell together may each be of another kind
			keys = keys[:probesPerShape]
		}
		for _, key := range keys {
			probes = append(probes, s.byKey[key]...)
		}
	}
	return probes, nil
}

// read adds the values of those keys that it has not tried yet, and that a template could spell.
func (s *sampler) read(ctx context.Context, keys []string) error {
	var leads []sinks.Lead
	for _, key := range keys {
		_, tried := s.byKey[key]
		isPlain := len(key) <= maxKeyBytes && utf8.ValidString(key) && !strings.Contains(key, inField)
		if !tried && isPlain {
			s.byKey[key] = nil
			leads = append(leads, sinks.Lead{Key: key})
		}
	}
	for part := range slices.Chunk(leads, keysPerRead) {
		refused, err := s.cache.Follow(ctx, part)
		if err != nil {
			return err
		}
		for _, l := range part {
			if len(l.Texts) > 0 {
				s.add(l.Key, l.Key, []byte(l.Texts[0]))
			}
		}
		if err := s.readHashes(ctx, part, refused); err != nil {
			return err
		}
	}
	return nil
}

// readHashes takes one page of each key that was no string. What is no hash either stays unexplained.
func (s *sampler) readHashes(ctx context.Context, leads []sinks.Lead, refused []sinks.Failure) error {
	var hashes []sinks.Lead
	for _, f := range refused {
		if !f.Permanent {
			return f.Err
		}
		hashes = append(hashes, sinks.Lead{Key: leads[f.Index].Key, Hash: true, Page: 50})
	}
	if len(hashes) == 0 {
		return nil
	}
	_, err := s.cache.Follow(ctx, hashes)
	for _, h := range hashes {
		fields := map[string]string{}
		for pair := range slices.Chunk(h.Texts, 2) {
			fields[pair[0]] = pair[1]
			if len(fields) <= fieldsPerHash && len(pair[0]) <= maxKeyBytes && utf8.ValidString(pair[0]) {
				s.add(h.Key, h.Key+inField+pair[0], []byte(pair[1]))
			}
		}
		if len(fields) > 0 {
			s.add(h.Key, h.Key, serial.Flatten(nil, fields))
		}
	}
	return err
}

func (s *sampler) add(key, text string, value []byte) {
	one := &sample{text: text, value: serial.Open(value), tokens: tokensOf(text)}
	s.all = append(s.all, one)
	s.byKey[key] = append(s.byKey[key], one)
	for _, token := range one.tokens {
		if len(s.byToken[token]) < probesPerShape {
			s.byToken[token] = append(s.byToken[token], key)
		}
	}
}

// atEdge reports whether a value may start or end at a place in text.
func atEdge(text string, i int) bool {
	if i == 0 || i == len(text) {
		return true
	}
	before, after := text[i-1], text[i]
	return !inWord(before) || !inWord(after) || isDigit(before) != isDigit(after)
}

var (
	number = regexp.MustCompile(`[0-9]+`)
	idLike = regexp.MustCompile(`(?i)` + sources.UUIDPattern + `|[0-9a-f]{24,}`)
)

// tokensOf returns the ids and numbers in text, and then runs of whole words, the last first.
func tokensOf(text string) []string {
	tokens := slices.Concat(idLike.FindAllString(text, -1), number.FindAllString(idLike.ReplaceAllString(text, " "), 6))
	var starts, ends []int
	for p := (place{key: text}); p.at < len(text); {
		start := p.at
		if word := p.next().word; word != "" {
			starts = append(starts, start)
			ends = append(ends, start+len(word))
		}
	}
	for last := len(ends) - 1; last >= 0; last-- {
		for first := last; first >= 0 && len(tokens) < maxTokens; first-- {
			token := text[starts[first]:ends[last]]
			if strings.ContainsAny(token, ":|"+inField) {
				break
			}
			if unescaped, err := url.PathUnescape(token); err == nil {
				token = unescaped
			}
			if !slices.Contains(tokens, token) && utf8.ValidString(token) {
				tokens = append(tokens, token)
			}
		}
	}
	return tokens
}

// digestsIn returns some key for each run of hex digits that may be a digest.
func digestsIn(keys []string) map[string]string {
	digests := map[string]string{}
	for _, key := range keys {
		for p := (place{key: key}); p.at < len(key); {
			word := p.next().word
			if n := len(word); (n == 32 || n == 40 || n == 64) && strings.Trim(word, "0123456789abcdef") == "" {
				digests[word] = key
			}
		}
	}
	return digests
}
