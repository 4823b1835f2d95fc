package recognise

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/keymap/template"

	"github.com/invalidator/invalidator/internal/scan/inventory"
	"github.com/invalidator/invalidator/internal/tools/scaffold/infer"
)

// maxParts of a key may vary.
const maxParts = 4

// A layout cuts the keys of one shape into literal text, and the parts that vary between them.
type layout struct {
	// literals has one text before each part, and one after the last.
	literals []string
	// parts has, for each, its text in every example.
	parts [][]string
}

// add appends a piece of each example. What is the same in all is never a part.
func (l *layout) add(texts []string) {
	if slices.ContainsFunc(texts, func(text string) bool { return text != texts[0] }) {
		l.parts = append(l.parts, texts)
		l.literals = append(l.literals, "")
	} else {
		l.literals[len(l.literals)-1] += texts[0]
	}
}

// layoutsOf returns the ways to cut some keys of a shape. The first takes the words around an id for literal text, and the next whole segments for values.
func layoutsOf(shape string, keys []string) (layouts []layout) {
	segments := inventory.Segments(shape)
	for _, fine := range []bool{true, false} {
		l := layout{literals: []string{""}}
		for i, blanked := range segments {
			var texts []string
			for _, key := range keys {
				own := inventory.Segments(key)
				if len(own) != len(segments) {
					return nil
				}
				texts = append(texts, own[i])
			}
			for _, piece := range cutSegment(blanked, texts, fine) {
				l.add(piece)
			}
		}
		if len(l.parts) <= maxParts && (layouts == nil || !slices.Equal(layouts[0].literals, l.literals)) {
			layouts = append(layouts, l)
		}
	}
	return layouts
}

// cutSegment returns each piece of one segment, in every example.
func cutSegment(blanked string, texts []string, fine bool) (pieces [][]string) {
	pattern := `(.*?)([:/|]*)`
	if fine && inventory.Hole.MatchString(blanked) {
		pattern = "(" + inventory.Hole.ReplaceAllStringFunc(regexp.QuoteMeta(blanked), groupForHole) + ")"
	} else if fine {
		pattern = "(" + regexp.QuoteMeta(sharedWords(texts)) + ")" + pattern
	}
	cutter, err := regexp.Compile("(?s)^" + pattern + "$")
	if err != nil { // it is no UTF-8
		return [][]string{texts}
	}
	pieces = make([][]string, cutter.NumSubexp())
	for _, text := range texts {
		found := cutter.FindStringSubmatch(text)
		if found == nil {
			return [][]string{texts}
		}
		for i := range pieces {
			pieces[i] = append(pieces[i], found[i+1])
		}
	}
	return pieces
}

// groupForHole ends the group of the text before a hole, gives the hole a group, and begins the next.
func groupForHole(hole string) string {
	if hole == "<n>" {
		return `)(\d+)(`
	}
	return `)(.+)(`
}

// sharedWords returns the whole words with which all of some texts start, such as flag_ in flag_a and flag_b.
func sharedWords(texts []string) string {
	words := texts[0]
	for {
		words = words[:strings.LastIndexAny(words, "_-.")+1]
		if !slices.ContainsFunc(texts, func(text string) bool { return !strings.HasPrefix(text, words) }) {
			return words
		}
		words = words[:len(words)-1]
	}
}

func (l layout) literal() string { return strings.Join(l.literals, "\n") }

func (l layout) isNumber(part int) bool {
	return !slices.ContainsFunc(l.parts[part], func(text string) bool { return text == "" || strings.Trim(text, "0123456789") != "" })
}

// A spelling is a layout as the template of a key.
type spelling struct {
	template string
	// wildcards has the glob for each placeholder whose form is known.
	wildcards map[string]string
	// fits tells the keys that it spells.
	fits *regexp.Regexp
}

// spell gives each part a name. A literal page or language becomes a placeholder too, since the cache may hold only one of them just now.
func (l layout) spell(names []string) spelling {
	s := spelling{wildcards: map[string]string{}}
	expression := ""
	add := func(name, wildcard, form string) {
		s.template += "{" + name + "}"
		s.wildcards[name] = wildcard
		expression += form
	}
	for i, literal := range l.literals {
		for n, piece := range infer.Vary(literal, i > 0) {
			if isWildcard := n%2 == 1; isWildcard {
				taken := slices.AppendSeq(slices.Clone(names), maps.Keys(s.wildcards))
				add(freeName("any", taken), piece, strings.Replace(piece, "]*", "]+", 1))
				continue
			}
			s.template += template.Escape(piece)
			expression += regexp.QuoteMeta(piece)
		}
		switch {
		case i == len(l.parts):
		case l.isNumber(i):
			add(names[i], "[0-9]*", "[0-9]+")
		default:
			add(names[i], "*", "[^:/|]+")
		}
	}
	s.fits = regexp.MustCompile("^" + expression + "$") // all in it is quoted UTF-8
	return s
}

var plainName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// freeName returns a name for a placeholder that is like a wish, and not taken.
func freeName(wish string, taken []string) string {
	if !plainName.MatchString(wish) {
		wish = "value"
	}
	name := wish
	for n := 2; slices.Contains(taken, name); n++ {
		name = fmt.Sprint(wish, n)
	}
	return name
}
