package derive

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/internal/tools/derive/syntax"
	"github.com/invalidator/invalidator/sources"
)

// This file turns comparisons with constants into the setting `when`. One that is left out only costs deletes.

const (
	// maxChoices bounds the branches of an OR in a `when`.
	maxChoices = 20
	// maxText bounds a text in one.
	maxText = 100
	// null is the example of a condition that holds for it.
	null = "null"
)

var (
	identifier = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	keywords   = strings.Fields("and or not in matches contains startsWith endsWith let if else true false nil")
	// A plainText is spelt alike in SQL and in a `when`, and holds no placeholder.
	plainText   = regexp.MustCompile(`^[^\x00-\x1f\x7f{}\\"'%]*$`)
	plainNumber = regexp.MustCompile(`^-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,6})?$`)
	mirrored    = map[string]string{"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
)

// conditionOn restricts each field of a value for which test gives the rest of a condition, and an example.
func conditionOn(v value, test func(f field) (rest, example string)) restrictions {
	all := restrictions{}
	for _, f := range v.filters {
		rest, example := test(f)
		canBeNamed := identifier.MatchString(f.Name) && !slices.Contains(keywords, f.Name)
		if rest != "" && v.fold == "" && canBeNamed {
			all.add(f.use, restriction{conditions: []condition{{f.Name + " " + rest, f.Name, example}}})
		}
	}
	return all
}

// compared returns the conditions on x's fields for which its comparison with y holds, if y is a constant.
func compared(x value, operator string, y value) restrictions {
	c := y.constant
	if c == nil {
		return nil
	}
	written := operator
	if operator == "=" {
		written = "=="
	}
	return conditionOn(x, func(f field) (rest, example string) {
		switch {
		case c.Op == syntax.Number && (f.Kind == sources.Integer || f.Kind == sources.Decimal) && plainNumber.MatchString(c.Name):
			n, _ := strconv.ParseFloat(c.Name, 64) // it fits the pattern
			step := map[string]float64{"!=": 1, ">": 1, "<": -1}[operator]
			return written + " " + c.Name, strconv.FormatFloat(n+step, 'f', -1, 64)
		case c.Op == syntax.Bool && f.Kind == sources.Bool && operator == "=":
			return written + " " + c.Name, c.Name
		case c.Op == syntax.Text && f.Kind == sources.Text && operator == "=" && isPlainText(c.Name):
			return written + " " + strconv.Quote(c.Name), strconv.Quote(c.Name)
		}
		return "", ""
	})
}

func isPlainText(text string) bool {
	return len(text) <= maxText && plainText.MatchString(text) && strconv.CanBackquote(text)
}

// hasTruth is the condition that a value, taken as a truth value, is the wanted one.
func hasTruth(v value, wanted bool) restrictions {
	return conditionOn(v, func(f field) (rest, example string) {
		switch {
		case f.Kind == sources.Bool:
			literal := strconv.FormatBool(wanted)
			return "== " + literal, literal
		case f.Kind == sources.Integer && wanted:
			return "!= 0", "1"
		case f.Kind == sources.Integer:
			return "== 0", "0"
		default:
			return "", ""
		}
	})
}

// isNull leaves out these fields:
//   - one that an outer join pads, since its real rows decide whether that happens;
//   - one that is NOT NULL, since MySQL takes its zero date for NULL.
func isNull(v value) restrictions {
	return conditionOn(v, func(f field) (rest, example string) {
		if f.use.padded || f.NotNull || f.Kind == sources.List || f.Kind == sources.Document {
			return "", ""
		}
		return "== nil", null
	})
}

func isNotNull(v value) restrictions {
	return conditionOn(v, func(f field) (rest, example string) {
		if f.NotNull || f.Kind == sources.List || f.Kind == sources.Document {
			return "", ""
		}
		return "!= nil", ""
	})
}

// when returns the parts of a restriction that a row can be judged by alone.
func (r restriction) when() (all []condition) {
	all = slices.Clone(r.conditions)
	for _, choice := range r.choices {
		var branches []string
		var first condition
		for _, branch := range choice[:min(len(choice), maxChoices)] {
			if own := branch.when(); len(own) > 0 {
				first = cmp.Or(first, own[0])
				branches = append(branches, joinConditions(own))
			}
		}
		if len(branches) == len(choice) {
			all = append(all, condition{"(" + strings.Join(branches, " or ") + ")", first.column, first.example})
		}
	}
	return all
}

func joinConditions(all []condition) string {
	var texts []string
	for _, c := range all[:min(len(all), maxChoices)] {
		if !slices.Contains(texts, c.text) {
			texts = append(texts, c.text)
		}
	}
	return strings.Join(texts, " and ")
}
