package template

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/invalidator/invalidator/sources"
)

// A form lists at most so many texts one by one, and so many remainders.
const (
	maxItems      = 100_000
	maxRemainders = 4096
)

// A Form describes every text that a placeholder can give: those that fit
// pattern, and Items. The zero form gives none.
type Form struct {
	pattern string
	Items   []sources.Value
	// Free says that it can give any text, and so cannot be told from its neighbours.
	Free bool
	// Opaque says that it is a digest of text that belongs to the template. The digests of other kinds of key look the same.
	Opaque bool

	// What the texts that fit pattern have in common:
	labelled bool // some of each is the template's own text
	integer  bool
	dashed   bool // a UUID
	typed    bool // it is one by its kind too, and so stands for 16 bytes
	instant  bool // a time whose year may have more than four digits
	digits   int  // so many hex digits
	bytes    int  // so many raw bytes; the form is free until they are encoded
}

// FreeForm is that of any text.
var FreeForm = Form{Free: true}

var (
	integerForm = Form{pattern: `0|-?[1-9][0-9]*`, integer: true}
	uuidForm    = Form{pattern: uuidPattern("-"), dashed: true, typed: true}
)

func uuidPattern(dash string) string {
	return strings.Join([]string{"[0-9a-f]{8}", "[0-9a-f]{4}", "[0-9a-f]{4}", "[0-9a-f]{4}", "[0-9a-f]{12}"}, regexp.QuoteMeta(dash))
}

func hexForm(digits int) Form {
	return Form{pattern: fmt.Sprintf("[0-9a-f]{%d}", digits), digits: digits}
}

func always(f Form) func(Form) Form { return func(Form) Form { return f } }

// Fitting returns the form of the texts that fit a regular expression.
func Fitting(pattern string) Form { return Form{pattern: "(?:" + pattern + ")"} }

// Literal returns the form of one text.
func Literal(s string) Form { return Form{Items: []sources.Value{text(s)}} }

// Finite reports whether Items are all the texts of f.
func (f Form) Finite() bool { return !f.Free && f.pattern == "" }

// Closed reports whether a text of f is known to come from its template.
func (f Form) Closed() bool { return !f.Free && !f.Opaque }

// How the databases print dates, times and decimals, with all their special values.
const (
	clockPattern   = `[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,9})?`
	dayPattern     = `[0-9]{4,}-[0-9]{2}-[0-9]{2}`
	datePattern    = dayPattern + `(?: [0-9]{2}:` + clockPattern + `)?(?: BC)?|-?infinity`
	instantPattern = dayPattern + ` [0-9]{2}:` + clockPattern + `(?:\+00(?: BC)?)?|-?infinity|` +
		`-?` + dayPattern + `T[0-9]{2}:` + clockPattern + `(?:Z|[-+][0-9]{2}:[0-9]{2})`
	decimalPattern = `-?[0-9]+(?:\.[0-9]+)?(?:E[-+][0-9]+)?|NaN|-?Infinity`
)

// ColumnForm returns the form of a column's values.
func ColumnForm(c sources.Column) Form {
	var f Form
	switch {
	case c.Set:
		label := alternatives(c.Labels)
		f.pattern = fmt.Sprintf("(?:%s(?:,%s)*)?", label, label)
	case c.Labels != nil:
		for _, label := range c.Labels {
			f.Items = append(f.Items, text(label))
		}
	case c.Kind == sources.Integer:
		f = integerForm
	case c.Kind == sources.Bool:
		f.Items = []sources.Value{{Kind: sources.Bool, Text: "true"}, {Kind: sources.Bool, Text: "false"}}
	case c.Kind == sources.UUID:
		f = uuidForm
	case c.Kind == sources.ObjectID:
		f = hexForm(24)
	case c.Kind == sources.Decimal:
		f.pattern = decimalPattern
	case c.Kind == sources.Date:
		f.pattern = datePattern
	case c.Kind == sources.Instant:
		f = Form{pattern: instantPattern, instant: true}
	case c.Kind == sources.Duration:
		f.pattern = `-?[0-9]{2,3}:` + clockPattern
	default:
		f = Form{Free: true, bytes: c.Size}
	}
	return f
}

// Concat returns the form of a text of each of some forms, one after the other.
func Concat(forms []Form) Form {
	if len(forms) == 1 {
		return forms[0]
	}
	if items, ok := product(forms); ok {
		return Form{Items: items}
	}
	var joined Form
	for _, f := range forms {
		joined.pattern += f.Regexp()
		joined.Free = joined.Free || f.Free
		joined.Opaque = joined.Opaque || f.Opaque
		joined.labelled = joined.labelled || f.labelled || f.Finite()
	}
	return joined
}

// AsText returns f for values that have become plain text, as those of a var's template do.
func (f Form) AsText() Form {
	plain := f
	plain.Items = nil
	for _, item := range f.Items {
		plain.Items = append(plain.Items, text(item.Text))
	}
	plain.typed = false
	return plain
}

// product lists the texts of Concat, unless they are too many.
func product(forms []Form) (items []sources.Value, ok bool) {
	items = []sources.Value{text("")}
	for _, f := range forms {
		if !f.Finite() || len(items)*len(f.Items) > maxItems {
			return nil, false
		}
		var longer []sources.Value
		for _, head := range items {
			for _, tail := range f.Items {
				longer = append(longer, text(head.Text+tail.Text))
			}
		}
		items = longer
	}
	return items, true
}

// Through returns what a filter makes of f.
func (f Form) Through(step Filter) Form {
	if step.Fallback != nil {
		f.Items = append(slices.Clip(f.Items), *step.Fallback)
		return f
	}
	var out Form
	if !f.Finite() {
		out = FreeForm
		if step.form != nil {
			out = step.form(f.withoutItems())
		}
		out.labelled = f.labelled
		out.Opaque = out.Opaque || f.Opaque
	}
	out.Items = slices.Clip(out.Items)
	for _, item := range f.Items {
		if v, err := step.Apply(item); err == nil {
			out.Items = append(out.Items, v)
		}
	}
	return out
}

func (f Form) withoutItems() Form {
	f.Items = nil
	return f
}

// digested returns the form of f's digests, which have so many hex digits.
func (f Form) digested(digits int) Form {
	digest := hexForm(digits)
	digest.Opaque = f.labelled
	return digest
}

// inCase returns what a change of each letter makes of f.
func (f Form) inCase(change func(rune) rune) Form {
	expression, err := syntax.Parse(f.pattern, syntax.Perl)
	switch {
	case f.Free || err != nil:
		return FreeForm
	case f.integer, change('a') == 'a' && (f.dashed || f.digits > 0):
		return f.AsText()
	}
	changeLetters(expression, change)
	return Form{pattern: expression.String()}
}

// changeLetters changes each letter that an expression can match.
func changeLetters(expression *syntax.Regexp, change func(rune) rune) {
	expression.Flags &^= syntax.FoldCase
	switch expression.Op {
	case syntax.OpLiteral:
		for i, r := range expression.Rune {
			expression.Rune[i] = change(r)
		}
	case syntax.OpCharClass: // the classes of forms are all small
		var changed []rune
		for span := range slices.Chunk(expression.Rune, 2) {
			for r := span[0]; r <= span[1]; r++ {
				changed = append(changed, change(r), change(r))
			}
		}
		expression.Rune = changed
	default:
		for _, sub := range expression.Sub {
			changeLetters(sub, change)
		}
	}
}

// ifUnreserved returns f if its texts hold only letters, digits and dashes, which no escaping or trimming changes.
func (f Form) ifUnreserved() Form {
	if f.integer || f.dashed || f.digits > 0 {
		return f.AsText()
	}
	return FreeForm
}

func (f Form) inHex() Form {
	if f.bytes > 0 {
		return hexForm(2 * f.bytes)
	}
	if f.typed {
		return hexForm(32)
	}
	return FreeForm
}

func (f Form) replaced(from, to string) Form {
	if f.dashed && from == "-" {
		return Form{pattern: uuidPattern(to)}
	}
	return FreeForm
}

func (f Form) cut(n int) Form {
	switch {
	case f.digits > 0:
		return hexForm(min(n, f.digits))
	case f.dashed && n <= 8:
		return hexForm(n)
	case f.integer && n == 1:
		return Form{pattern: "[-0-9]"}
	case f.integer && n <= 1000:
		return Form{pattern: fmt.Sprintf("0|[1-9][0-9]{0,%d}|-[1-9][0-9]{0,%d}", n-1, n-2)}
	}
	return FreeForm
}

func (f Form) padded(n int) Form {
	if !f.integer {
		return FreeForm
	}
	magnitude := func(width int) string { return fmt.Sprintf("(?:[0-9]{%d}|[1-9][0-9]{%[1]d,})", width) }
	return Form{pattern: magnitude(n) + "|-" + magnitude(max(n-1, 1))}
}

// remainderForm is that of a remainder by n, which has the sign of its dividend.
func remainderForm(n int) Form {
	if n > maxRemainders {
		return Form{pattern: "0|-?(?:" + upTo(n-1) + ")", integer: true}
	}
	var f Form
	for remainder := 1 - n; remainder < n; remainder++ {
		f.Items = append(f.Items, sources.Value{Kind: sources.Integer, Text: strconv.Itoa(remainder)})
	}
	return f
}

// upTo returns the expression for the numbers from 1 to one of several digits.
func upTo(greatest int) string {
	digits := strconv.Itoa(greatest)
	choices := []string{digits, fmt.Sprintf("[1-9][0-9]{0,%d}", len(digits)-2)}
	for i, digit := range digits {
		lowest := '0'
		if i == 0 {
			lowest = '1'
		}
		if digit > lowest {
			choices = append(choices, fmt.Sprintf("%s[%c-%c][0-9]{%d}", digits[:i], lowest, digit-1, len(digits)-i-1))
		}
	}
	return strings.Join(choices, "|")
}

var dateDirectives = map[byte]string{
	'Y': "[0-9]{4}", 'C': "[0-9]{2}", 'y': "[0-9]{2}", 'm': "(?:0[1-9]|1[0-2])", 'd': "(?:0[1-9]|[12][0-9]|3[01])", 'j': "[0-3][0-9]{2}",
	'U': "[0-5][0-9]", 'V': "[0-5][0-9]", 'W': "[0-5][0-9]", 'u': "[1-7]", 'w': "[0-6]",
	'H': "(?:[01][0-9]|2[0-3])", 'I': "(?:0[0-9]|1[0-2])", 'M': "[0-5][0-9]", 'S': "[0-5][0-9]", 'p': "[AP]M", 'z': "[-+][0-9]{4}",
	'a': "[A-Z][a-z]{2}", 'b': "[A-Z][a-z]{2}", 'A': "[A-Z][a-z]+day", 'B': "[A-Z][a-z]{2,8}", '%': "%",
}

var dateShorthands = strings.NewReplacer("%%", "%%", "%F", "%Y-%m-%d", "%T", "%H:%M:%S", "%R", "%H:%M")

// asDate returns the form of f's times in a layout.
func (f Form) asDate(layout string) Form {
	layout = dateShorthands.Replace(layout)
	var pattern strings.Builder
	for {
		literal, rest, _ := strings.Cut(layout, "%")
		pattern.WriteString(regexp.QuoteMeta(literal))
		switch {
		case rest == "":
			return Form{pattern: pattern.String()}
		case rest[0] == 'Y' && f.instant:
			pattern.WriteString("(?:[1-9][0-9]?)?[0-9]{4}")
		case dateDirectives[rest[0]] != "":
			pattern.WriteString(dateDirectives[rest[0]])
		default:
			return FreeForm
		}
		layout = rest[1:]
	}
}

// Regexp returns the expression that exactly the texts of a form fit, unless it is free.
func (f Form) Regexp() string {
	texts := make([]string, len(f.Items))
	for i, item := range f.Items {
		texts[i] = item.Text
	}
	switch {
	case f.pattern == "":
		return alternatives(texts)
	case len(texts) == 0:
		return "(?:" + f.pattern + ")"
	}
	return "(?:" + f.pattern + "|" + alternatives(texts) + ")"
}

func alternatives(texts []string) string {
	if len(texts) == 0 {
		return `[^\x00-\x{10FFFF}]` // nothing
	}
	quoted := make([]string, len(texts))
	for i, t := range texts {
		quoted[i] = regexp.QuoteMeta(t)
	}
	return "(?:" + strings.Join(quoted, "|") + ")"
}

// compiled lets thousands of rules share the few expressions that they have between them.
var compiled, _ = lru.New[string, *regexp.Regexp](256) // it fails only for a size of 0

// Matcher returns a function that tells the texts of f from all others.
func (f Form) Matcher() (func(string) bool, error) {
	if f.Free {
		return func(string) bool { return true }, nil
	}
	listed := make(map[string]bool, len(f.Items))
	for _, item := range f.Items {
		listed[item.Text] = true
	}
	if f.Finite() {
		return func(s string) bool { return listed[s] }, nil
	}
	expression, known := compiled.Get(f.pattern)
	if !known {
		var err error
		expression, err = regexp.Compile("^(?:" + f.pattern + ")$")
		if err != nil {
			return nil, errors.New("its shape is too large")
		}
		compiled.Add(f.pattern, expression)
	}
	return func(s string) bool { return listed[s] || expression.MatchString(s) }, nil
}
