package inventory

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

const (
	maxSegments = 8
	// AnyText stands in a shape for a segment that is free text.
	AnyText = "*"
	// Separators end a segment.
	Separators = ":/|"
	// manyWords in one place are taken for values, if each has fewer keys than a kind of key would.
	manyWords   = 30
	keysOfAKind = 8
	// fewKeys are enough to show that a part of them stays the same, or that it varies.
	fewKeys = 3
)

// maxBranches says, for each depth, how many words in one place it takes to call them all free text.
var maxBranches = [maxSegments + 1]int{1000, 200, 200, manyWords, manyWords, manyWords, manyWords, manyWords, manyWords}

var (
	segment = regexp.MustCompile(`[^:/|]*[:/|]*`)
	id      = regexp.MustCompile(`(?i)` + sources.UUIDPattern + `|[0-9a-z_+=-]{16,}|[0-9]+`)
	// leadingWords are those before a random part, as in sess_x7Kq….
	leadingWords = regexp.MustCompile(`^([a-z]{3,}[_-])*`)
	number       = regexp.MustCompile(`[0-9]+`)
	uuid         = regexp.MustCompile(`(?i)` + sources.UUIDPattern)
)

// Segments cuts a key after its separators.
func Segments(key string) []string { return segment.FindAllString(key, -1) }

// blank replaces the ids in a segment by <n>, <uuid>, <hex> or <random>.
func blank(segment string) string {
	return id.ReplaceAllStringFunc(segment, func(match string) string {
		words := leadingWords.FindString(match)
		switch rest := match[len(words):]; {
		case uuid.MatchString(match):
			return number.ReplaceAllString(uuid.ReplaceAllString(match, "<uuid>"), "<n>")
		case strings.Trim(rest, "0123456789") == "":
		case len(rest) >= 20 && strings.Trim(rest, "0123456789abcdefABCDEF") == "":
			return words + "<hex>"
		case len(rest) >= 16 && looksRandom(rest):
			return words + "<random>"
		}
		return number.ReplaceAllString(match, "<n>")
	})
}

// looksRandom reports whether letters and digits alternate in a text, or capitals are as common as in no words.
func looksRandom(text string) bool {
	var changes, capitals, small int
	var last rune
	for _, r := range text {
		startsNumber := unicode.IsDigit(r) && unicode.IsLetter(last)
		endsNumber := unicode.IsLetter(r) && unicode.IsDigit(last)
		if startsNumber || endsNumber {
			changes++
		}
		if unicode.IsUpper(r) {
			capitals++
		} else if unicode.IsLower(r) {
			small++
		}
		last = r
	}
	return changes >= 4 || 3*min(capitals, small) > len(text)
}

// Shapes groups keys by their shape, and stays small however many it is given. The zero value is ready to use.
type Shapes struct {
	group    Group
	branches map[string]*Shapes
	// keys counts all that lie here and below. Same is their segment, if that is the same in all.
	keys int64
	same string
	// free says that branches are told apart only by their separator.
	free bool
}

// Add counts a key.
func (t *Shapes) Add(e sinks.Entry) {
	path := segment.FindAllString(e.Key, maxSegments+1)
	if len(path) > maxSegments {
		path[maxSegments] = AnyText
	}
	t.add(path, 0, groupOf(e))
}

func (t *Shapes) add(path []string, depth int, g Group) {
	t.keys++
	if depth == len(path) {
		t.group.add(g)
		return
	}
	b := t.branch(blank(path[depth]))
	b.note(path[depth])
	b.add(path, depth+1, g)
	t.prune(depth)
}

// note comes before keys with some segment are counted.
func (t *Shapes) note(segment string) {
	if t.keys == 0 {
		t.same = segment
	} else if t.same != segment {
		t.same = ""
	}
}

// anyLike returns the name of the branch that is any text, with the separator of a name.
func anyLike(name string) string {
	if i := strings.IndexAny(name, Separators); i >= 0 {
		return AnyText + name[i:i+1]
	}
	return AnyText
}

func (t *Shapes) branch(name string) *Shapes {
	if t.free {
		name = anyLike(name)
	}
	if t.branches == nil {
		t.branches = map[string]*Shapes{}
	}
	if t.branches[name] == nil {
		t.branches[name] = &Shapes{}
	}
	return t.branches[name]
}

// prune makes t free once it has too many branches.
func (t *Shapes) prune(depth int) {
	if len(t.branches) > maxBranches[depth] {
		t.fold(slices.Collect(maps.Keys(t.branches)), depth)
		t.free = true
	}
}

// fold puts some branches together as any text.
func (t *Shapes) fold(names []string, depth int) {
	for _, name := range names {
		if b := t.branches[name]; name != anyLike(name) {
			delete(t.branches, name)
			t.branch(anyLike(name)).merge(b, depth+1)
		}
	}
}

func (t *Shapes) merge(other *Shapes, depth int) {
	t.note(other.same)
	t.keys += other.keys
	t.group.add(other.group)
	for name, b := range other.branches {
		t.branch(name).merge(b, depth+1)
		t.prune(depth)
	}
}

// Groups returns one for each shape, those with the most keys first.
func (t *Shapes) Groups() []Group {
	groups := t.appendGroups(nil, "", 0)
	slices.SortFunc(groups, mostKeysFirst)
	return groups
}

func mostKeysFirst(a, b Group) int {
	return cmp.Or(cmp.Compare(b.Keys, a.Keys), cmp.Compare(a.Shape, b.Shape))
}

// appendGroups adds the groups at and below a branch, once those branches that look like values have been folded into one.
func (t *Shapes) appendGroups(groups []Group, shape string, depth int) []Group {
	if t.group.Keys > 0 {
		t.group.Shape = shape
		groups = append(groups, t.group)
	}
	if len(t.branches) > 0 {
		t.foldRandom(depth)
		t.fold(t.values(IsNamed(shape)), depth)
	}
	for name, b := range t.branches {
		if b.same != "" && b.keys >= fewKeys && number.ReplaceAllString(b.same, "<n>") == name { // such as a version
			name = b.same
		}
		groups = b.appendGroups(groups, shape+name, depth+1)
	}
	return groups
}

// foldRandom adds to each branch of random texts those few beside it that happen not to look like it.
func (t *Shapes) foldRandom(depth int) {
	names := slices.Sorted(maps.Keys(t.branches))
	for _, name := range names {
		prefix, _, isRandom := strings.Cut(name, "<random>")
		into := t.branches[name]
		if !isRandom || into == nil {
			continue
		}
		for _, other := range names {
			rest, fits := strings.CutPrefix(other, prefix)
			b := t.branches[other]
			if !fits || b == nil || anyLike(other) != anyLike(name) {
				continue
			}
			isMinor := (b.keys < fewKeys && b.keys < into.keys) || 20*b.keys < into.keys
			mayBeRandom := len(rest) >= 16 || strings.Contains(rest, "<random>")
			if isMinor && mayBeRandom {
				into.merge(b, depth+1)
				delete(t.branches, other)
			}
		}
	}
}

// Hole fits what stands in a shape for an id, such as <n>.
var Hole = regexp.MustCompile(`<\w+>`)

// IsNamed reports whether part of a shape has a word.
func IsNamed(shape string) bool {
	return strings.ContainsFunc(Hole.ReplaceAllString(shape, ""), unicode.IsLetter)
}

// values returns the branches that are likely to be values of one placeholder. The first word of a key names its
// kind, so that is a value only if it is long, or among very many.
func (t *Shapes) values(named bool) []string {
	var single, small []string
	for name, b := range t.branches {
		if b.keys == 1 && len(b.branches) == 0 && (named || len(name) >= 20) {
			single = append(single, name)
		}
		if b.keys < keysOfAKind && (named || b.keys == 1) {
			small = append(small, name)
		}
	}
	switch {
	case len(small) > manyWords:
		return small
	case len(single) >= fewKeys:
		return single
	}
	return nil
}
