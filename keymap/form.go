package keymap

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// A form describes every text that a placeholder can give: those that fit
// pattern, and items. The zero form gives none.
type form struct {
	pattern string
	items   []sources.Value
	// free says that it can give any text, and so cannot be told from its neighbours.
	free bool

	// What the texts that fit pattern have in common:
	integer bool
	dashed  bool // a UUID
	digits  int  // so many hex digits
	bytes   int  // so many raw bytes; the form is free until they are encoded
}

var (
	freeForm    = form{free: true}
	integerForm = form{pattern: `0|-?[1-9][0-9]*`, integer: true}
	uuidForm    = form{pattern: uuidPattern("-"), dashed: true}
)

func uuidPattern(dash string) string {
	return strings.Join([]string{"[0-9a-f]{8}", "[0-9a-f]{4}", "[0-9a-f]{4}", "[0-9a-f]{4}", "[0-9a-f]{12}"}, regexp.QuoteMeta(dash))
}

func hexForm(digits int) form {
	return form{pattern: fmt.Sprintf("[0-9a-f]{%d}", digits), digits: digits}
}

func always(f form) func(form) form { return func(form) form { return f } }

func columnForm(c column) form {
	const clock = `[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,6})?`
	var f form
	switch {
	case c.Set:
		label := alternatives(c.Labels)
		f.pattern = fmt.Sprintf("(?:%s(?:,%s)*)?", label, label)
	case c.Labels != nil:
		for _, label := range c.Labels {
			f.items = append(f.items, text(label))
		}
	case c.Kind == sources.Integer:
		f = integerForm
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
		f = form{free: true, bytes: c.Size}
	}
	return f
}

var dateDirectives = map[byte]string{
	'Y': "[0-9]{4}", 'j': "[0-9]{3}", 'u': "[0-9]", 'w': "[0-9]", '%': "%",
	'F': "[0-9]{4}-[0-9]{2}-[0-9]{2}", 'T': "[0-9]{2}:[0-9]{2}:[0-9]{2}", 'R': "[0-9]{2}:[0-9]{2}",
	'a': "[A-Z][a-z]{2}", 'b': "[A-Z][a-z]{2}", 'A': "[A-Z][a-z]+day", 'B': "[A-Z][a-z]{2,8}", 'p': "[AP]M", 'z': "[-+][0-9]{4}",
}

func dateForm(layout string) form {
	var pattern strings.Builder
	for {
		literal, rest, found := strings.Cut(layout, "%")
		pattern.WriteString(regexp.QuoteMeta(literal))
		switch {
		case !found || rest == "":
			return form{pattern: pattern.String()}
		case strings.ContainsAny(rest[:1], "CdHImMSUVWy"):
			pattern.WriteString("[0-9]{2}")
		case dateDirectives[rest[0]] != "":
			pattern.WriteString(dateDirectives[rest[0]])
		default:
			return freeForm
		}
		layout = rest[1:]
	}
}

// through returns what a filter makes of f.
func (f form) through(step filter) form {
	if step.fallback != nil {
		f.items = append(f.items[:len(f.items):len(f.items)], *step.fallback)
		return f
	}
	var out form
	if f.free || f.pattern != "" {
		out = freeForm
		if step.form != nil {
			out = step.form(f)
		}
	}
	out.items = nil
	for _, item := range f.items {
		if v, err := step.apply(item); err == nil {
			out.items = append(out.items, v)
		}
	}
	return out
}

func (f form) eitherCase() form {
	switch {
	case f.free:
		return freeForm
	case f.integer:
		return f
	}
	return form{pattern: "(?i:" + f.pattern + ")"}
}

func (f form) ifUnreserved() form {
	if f.integer || f.dashed || f.digits > 0 {
		return f
	}
	return freeForm
}

func (f form) inHex() form {
	if f.bytes > 0 {
		return hexForm(2 * f.bytes)
	}
	if f.dashed {
		return hexForm(32)
	}
	return freeForm
}

func (f form) replaced(from, to string) form {
	if f.dashed && from == "-" {
		return form{pattern: uuidPattern(to)}
	}
	return freeForm
}

func (f form) cut(n int) form {
	switch {
	case f.digits > 0:
		return hexForm(min(n, f.digits))
	case f.dashed && n <= 8:
		return hexForm(n)
	case f.integer && n <= 1000:
		return form{pattern: fmt.Sprintf("[0-9]{1,%d}|-[0-9]{0,%d}", n, n-1)}
	}
	return freeForm
}

func (f form) padded(n int) form {
	if f.integer {
		return form{pattern: fmt.Sprintf("[0-9]{%d,}|-[0-9]{%d,}", n, max(n-1, 1))}
	}
	return freeForm
}

// regexp returns the expression that exactly the texts of a closed form fit.
func (f form) regexp() string {
	texts := make([]string, len(f.items))
	for i, item := range f.items {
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
