package template

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// A Form describes every text that a placeholder can give: those that fit
// pattern, and Items. The zero form gives none.
type Form struct {
	pattern string
	Items   []sources.Value
	// Free says that it can give any text, and so cannot be told from its neighbours.
	Free bool

	// What the texts that fit pattern have in common:
	integer bool
	dashed  bool // a UUID
	digits  int  // so many hex digits
	bytes   int  // so many raw bytes; the form is free until they are encoded
}

// FreeForm is that of any text.
var FreeForm = Form{Free: true}

var (
	integerForm = Form{pattern: `0|-?[1-9][0-9]*`, integer: true}
	uuidForm    = Form{pattern: uuidPattern("-"), dashed: true}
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

// ColumnForm returns the form of a column's values.
func ColumnForm(c sources.Column) Form {
	const clock = `[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,6})?`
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
		f.pattern = `-?[0-9]+(?:\.[0-9]+)?`
	case c.Kind == sources.Date, c.Kind == sources.Instant:
		f.pattern = `[0-9]{4}-[0-9]{2}-[0-9]{2}(?: [0-9]{2}:` + clock + `)?`
	case c.Kind == sources.Duration:
		f.pattern = `-?[0-9]{2,3}:` + clock
	default:
		f = Form{Free: true, bytes: c.Size}
	}
	return f
}

var dateDirectives = map[byte]string{
	'Y': "[0-9]{4}", 'j': "[0-9]{3}", 'u': "[0-9]", 'w': "[0-9]", '%': "%",
	'F': "[0-9]{4}-[0-9]{2}-[0-9]{2}", 'T': "[0-9]{2}:[0-9]{2}:[0-9]{2}", 'R': "[0-9]{2}:[0-9]{2}",
	'a': "[A-Z][a-z]{2}", 'b': "[A-Z][a-z]{2}", 'A': "[A-Z][a-z]+day", 'B': "[A-Z][a-z]{2,8}", 'p': "[AP]M", 'z': "[-+][0-9]{4}",
}

func dateForm(layout string) Form {
	var pattern strings.Builder
	for {
		literal, rest, found := strings.Cut(layout, "%")
		pattern.WriteString(regexp.QuoteMeta(literal))
		switch {
		case !found || rest == "":
			return Form{pattern: pattern.String()}
		case strings.ContainsAny(rest[:1], "CdHImMSUVWy"):
			pattern.WriteString("[0-9]{2}")
		case dateDirectives[rest[0]] != "":
			pattern.WriteString(dateDirectives[rest[0]])
		default:
			return FreeForm
		}
		layout = rest[1:]
	}
}

// Through returns what a filter makes of f.
func (f Form) Through(step Filter) Form {
	if step.Fallback != nil {
		f.Items = append(f.Items[:len(f.Items):len(f.Items)], *step.Fallback)
		return f
	}
	var out Form
	if f.Free || f.pattern != "" {
		out = FreeForm
		if step.form != nil {
			out = step.form(f)
		}
	}
	out.Items = nil
	for _, item := range f.Items {
		if v, err := step.Apply(item); err == nil {
			out.Items = append(out.Items, v)
		}
	}
	return out
}

func (f Form) eitherCase() Form {
	switch {
	case f.Free:
		return FreeForm
	case f.integer:
		return f
	}
	return Form{pattern: "(?i:" + f.pattern + ")"}
}

func (f Form) ifUnreserved() Form {
	if f.integer || f.dashed || f.digits > 0 {
		return f
	}
	return FreeForm
}

func (f Form) inHex() Form {
	if f.bytes > 0 {
		return hexForm(2 * f.bytes)
	}
	if f.dashed {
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
	case f.integer && n <= 1000:
		return Form{pattern: fmt.Sprintf("[0-9]{1,%d}|-[0-9]{0,%d}", n, n-1)}
	}
	return FreeForm
}

func (f Form) padded(n int) Form {
	if f.integer {
		return Form{pattern: fmt.Sprintf("[0-9]{%d,}|-[0-9]{%d,}", n, max(n-1, 1))}
	}
	return FreeForm
}

// Regexp returns the expression that exactly the texts of a closed form fit.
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
