package condition

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// The log does not say how a column compares its text. So texts count as different only if they do under any
// collation: with no regard to case, accents, width, padding or punctuation.

// tailorings are the ways in which collations read some letters other than as their base letter.
var tailorings = []*strings.Replacer{
	strings.NewReplacer("ß", "ss", "æ", "ae", "œ", "oe", "ø", "o", "þ", "th"),
	strings.NewReplacer("ß", "ss", "æ", "ae", "œ", "oe", "ø", "oe", "ä", "ae", "ö", "oe", "ü", "ue", "å", "aa"),
	strings.NewReplacer("ß", "s", "æ", "a", "ø", "o", "ü", "y"),
}

// baseLetters holds the letters that a collation may take for another, and that Unicode does not take apart.
var baseLetters = map[rune]rune{'ð': 'd', 'đ': 'd', 'ħ': 'h', 'ł': 'l', 'ŧ': 't', 'j': 'i', 'v': 'u', 'ゕ': 'か', 'ゖ': 'け'}

func baseOf(r rune) rune {
	if unicode.In(r, unicode.Mn, unicode.Cc, unicode.Cf) {
		return -1
	}
	if 'ァ' <= r && r <= 'ヶ' {
		r += 'ぁ' - 'ァ'
	}
	if strings.ContainsRune("ぁぃぅぇぉっゃゅょゎ", r) { // each comes before its large form
		r++
	}
	r = unicode.ToLower(unicode.ToUpper(r))
	return cmp.Or(baseLetters[r], r)
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII })
}

// holdsLoosely reports whether a relation holds between two texts, in some collation.
func holdsLoosely(a, b string, relation func(a, b string) bool) bool {
	if isASCII(a) && isASCII(b) {
		return relation(strings.Map(baseOf, a), strings.Map(baseOf, b))
	}
	a = strings.ToLower(norm.NFKC.String(a))
	b = strings.ToLower(norm.NFKC.String(b))
	return slices.ContainsFunc(tailorings, func(t *strings.Replacer) bool {
		return relation(strings.Map(baseOf, norm.NFD.String(t.Replace(a))), strings.Map(baseOf, norm.NFD.String(t.Replace(b))))
	})
}

// lettersOf drops what some collations pass over, or cannot tell apart: spaces, punctuation and emoji.
func lettersOf(text string) string {
	return strings.Map(func(r rune) rune {
		isAlphanumeric := unicode.IsLetter(r) || unicode.IsDigit(r)
		if r > 0xffff || !isAlphanumeric {
			return -1
		}
		return r
	}, text)
}

var (
	dateOrTime = regexp.MustCompile(`^(\d{4}-\d\d-\d\d|-?\d+:\d\d)`)
	digit      = regexp.MustCompile(`\d`)
)

// mayEqual reports whether a database may take two different texts for one value.
func mayEqual(a, b string) bool {
	if x, err := netip.ParseAddr(strings.Split(a, "/")[0]); err == nil {
		y, _ := netip.ParseAddr(strings.Split(b, "/")[0])
		return x == y
	}
	if dateOrTime.MatchString(a) || dateOrTime.MatchString(b) {
		return !sortAlike(a, b)
	}
	return holdsLoosely(a, b, func(a, b string) bool { return lettersOf(a) == lettersOf(b) })
}

// sortAlike reports whether two texts have their order in any database. Only dates and times do: those
// that are written in one way and with no zone, and those that are further apart than a zone could make up.
func sortAlike(a, b string) bool {
	if !dateOrTime.MatchString(a) || !dateOrTime.MatchString(b) {
		return false
	}
	x, errA := time.Parse(time.DateOnly, a[:min(len(a), len(time.DateOnly))])
	y, errB := time.Parse(time.DateOnly, b[:min(len(b), len(time.DateOnly))])
	if errA == nil && errB == nil && x.Sub(y).Abs() > 48*time.Hour {
		return true
	}
	layout := digit.ReplaceAllString(a, "0")
	return layout == digit.ReplaceAllString(b, "0") && strings.Trim(strings.TrimPrefix(layout, "0000-00-00"), "0:. ") == ""
}

// searched returns a search of one text in another, which is false only if it is in any collation.
func searched(finds func(text, part string) bool) func(a, b any) (bool, error) {
	return func(a, b any) (bool, error) {
		text, isText := a.(string)
		part, isPartText := b.(string)
		switch {
		case a == nil || b == nil:
			return false, nil
		case !isText || !isPartText:
			return false, errUnjudged
		case finds(text, part):
			return true, nil
		case holdsLoosely(text, part, finds), holdsLoosely(strings.TrimRight(text, " "), part, finds):
			return false, errUnjudged
		}
		return false, nil
	}
}

// An expression is a regular one, as it is written and with no regard to case.
type expression struct{ exact, caseless *regexp.Regexp }

func compileExpression(text string) (e expression, err error) {
	e.exact, err = regexp.Compile(text)
	if err == nil {
		e.caseless, err = regexp.Compile("(?i)" + text)
	}
	return e, err
}

// matches judges only by an expression that the condition itself holds.
func matches(a, b any) (bool, error) {
	text, isText := a.(string)
	e, isCompiled := b.(expression)
	switch {
	case a == nil:
		return false, nil
	case !isText || !isCompiled:
		return false, errUnjudged
	case e.exact.MatchString(text):
		return true, nil
	case e.caseless.MatchString(text), e.caseless.MatchString(strings.TrimRight(text, " ")):
		return false, errUnjudged
	}
	return false, nil
}
