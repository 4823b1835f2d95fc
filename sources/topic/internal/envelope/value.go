package envelope

import (
	"encoding/base64"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

var (
	null     = sources.Value{Kind: sources.Null}
	document = sources.Value{Kind: sources.Document}
	misfit   = sqlvalue.Unknown("the record's value does not fit the type of its column")
)

func text(s string) sources.Value { return sources.Value{Kind: sources.Text, Text: s} }

// oneOf returns a value that may be any of several. A key goes for each.
func oneOf(values ...sources.Value) sources.Value {
	if len(values) == 1 {
		return values[0]
	}
	list := sources.Value{Kind: sources.List, Subtype: sources.OneOf}
	for _, v := range values {
		if v.Kind == sources.List {
			list.Items = append(list.Items, v.Items...)
		} else {
			list.Items = append(list.Items, v)
		}
	}
	return list
}

func isInteger(s string) bool {
	digits := strings.TrimPrefix(s, "-")
	return digits != "" && !strings.ContainsFunc(digits, func(r rune) bool { return r < '0' || r > '9' })
}

func integer(s string) sources.Value {
	if !isInteger(s) {
		return misfit
	}
	for len(s) > 1 && s[0] == '0' { // ZEROFILL, and the year 0000
		s = s[1:]
	}
	return sources.Value{Kind: sources.Integer, Text: s}
}

// maxDigits is more than the numbers of a key have, and keeps the work on them small.
const maxDigits = 1000

var numeral = regexp.MustCompile(`^-?[0-9]+(?:\.([0-9]+))?(?:[eE]([-+]?[0-9]{1,3}))?$`)

// decimal prints a number without an exponent, with its own digits of fraction or, if those are more, with scale.
func decimal(s string, scale int) sources.Value {
	parts := numeral.FindStringSubmatch(s)
	if parts == nil || len(s) > maxDigits || scale > maxDigits {
		return misfit
	}
	exponent, _ := strconv.Atoi(parts[2]) // none is 0
	exact, _ := new(big.Rat).SetString(s) // it is a numeral
	return sources.Value{Kind: sources.Decimal, Text: exact.FloatString(max(scale, len(parts[1])-exponent, 0))}
}

func scaleOf(c ddl.Column) (scale int) {
	if c.Type == "decimal" && len(c.Args) > 1 {
		scale, _ = strconv.Atoi(c.Args[1]) // what is no number is no scale
	}
	return scale
}

// bytesOf pads those of a BINARY(n), whose zeros at the end the log drops.
func bytesOf(c ddl.Column, data []byte) sources.Value {
	if c.Type == "binary" {
		data = append(data, make([]byte, max(min(c.Size(), 255)-len(data), 0))...)
	}
	return sources.Value{Kind: sources.Binary, Text: string(data)}
}

// inJSON follows a path into a JSON column.
func inJSON(s string, path []string) sources.Value {
	if err := validate(s); err != nil {
		return sqlvalue.Unknown("its value cannot be read: " + err.Error())
	}
	return sqlvalue.Follow(sources.Value{Kind: sources.List, Text: s}, path)
}

// printed converts a value that is spelt as MySQL prints it, but for zeros at its end.
func printed(c ddl.Column, s string) sources.Value {
	switch kind := ddl.KindOf(c.Type); kind {
	case sources.Integer:
		return integer(s)
	case sources.Decimal:
		return decimal(s, scaleOf(c))
	case sources.Date, sources.Duration:
		return sources.Value{Kind: kind, Text: withDigits(s, c.Size())}
	case sources.List:
		return inJSON(s, nil)
	case sources.Document:
		return document
	case sources.Float, sources.UUID:
		return sources.Value{Kind: kind, Text: s}
	default:
		return textOf(c, s)
	}
}

func textOf(c ddl.Column, s string) sources.Value {
	if strings.HasSuffix(c.Type, "text") {
		return sqlvalue.Prose(s)
	}
	return text(s)
}

// evidence is what the values of a column without a type have shown.
type evidence uint8

const (
	nothing evidence = iota
	plain            // they are what they seem
	encoded          // one may have stood for something else
)

// doubted keeps the key that v gives, and makes a gap of the one that it may stand for.
func (c *column) doubted(v sources.Value, why string) sources.Value {
	c.shown = encoded
	return oneOf(v, sqlvalue.Unknown("the record has no types, and this may be "+why+"; give its type under the source's columns"))
}

// untypedText converts a string that may be base64. Words are taken for text, unless others in the column were not.
func (c *column) untypedText(s string, word *regexp.Regexp) sources.Value {
	if c.shown == plain || s == "" {
		return text(s)
	}
	if _, err := base64.StdEncoding.Strict().DecodeString(s); err != nil {
		c.shown = plain
	} else if c.shown == encoded || !word.MatchString(s) {
		return c.doubted(text(s), "a DECIMAL or bytes in base64")
	}
	return text(s)
}

// learn notes what a value shows of a column that has no type, and reports whether that is news.
func (c *column) learn(v sources.Value) bool {
	hasType := c.sql.Type != "" || c.wire != ""
	isKnown := c.learnt == sources.Text || v.Kind == c.learnt
	if hasType || isKnown || v.Kind == sources.Null {
		return false
	}
	c.learnt = sources.Text
	if v.Kind == sources.Integer {
		c.learnt = sources.Integer
	}
	return true
}

func (c *column) describe(name string) sources.Column {
	described := c.sql.Describe()
	if c.wire != "" {
		described = c.connectField.describe(described)
	}
	if c.learnt != sources.Unknown {
		described.Kind = c.learnt
	}
	described.Name = name
	described.Labels = slices.Clone(described.Labels)
	return described
}
