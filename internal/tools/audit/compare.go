package audit

import (
	"bytes"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/internal/tools/serial"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A verdict on several fields is the greatest of theirs.
type verdict uint8

const (
	unknown verdict = iota // such as a cached "not found"
	noText
	notJSON
	opaque
	lease
	// Those above are passed over.
	equal
	different
)

// why returns the report's words for a value that is passed over.
func (v verdict) why() string {
	return [...]string{
		unknown: "they have none of the audited fields in a form that can be compared",
		noText:  "their rows have no text in the columns of contains",
		notJSON: "they are neither JSON nor hashes; use audit: {contains: [column]}",
		opaque:  "they are encrypted, or compressed in a way that is not known",
		lease:   "they are being loaded",
	}[v]
}

// compare judges a copy by the fields that it has. With no row, it should have none.
func compare(t *keymap.Template, item sinks.Item, row []sources.Value, zone *time.Location) verdict {
	if isLease(item.Value) {
		return lease
	}
	return max(comparePaths(t, item, row, zone), contains(t, item, row))
}

// isLease reports whether a value is one that cacheaside stores while it loads.
func isLease(value []byte) bool {
	return bytes.HasPrefix(value, []byte("{")) && gjson.GetBytes(value, "lease").Exists() && !gjson.GetBytes(value, "value").Exists()
}

// contains judges a copy by the setting of that name. It cannot judge the copy of a row that is gone, which may say just that.
func contains(t *keymap.Template, item sinks.Item, row []sources.Value) verdict {
	if len(t.Contains) == 0 || row == nil {
		return unknown
	}
	cached := serial.Open(serial.Flatten(item.Value, item.Fields))
	v := noText
	for _, field := range t.Contains {
		switch column := row[field].Whole(); {
		case column.Kind == sources.Text && column.Text != "":
			v = max(v, verdictOf(cached.Holds(column.Text)))
		case column.Kind == sources.Integer && cached.Textual:
			v = max(v, verdictOf(cached.HoldsNumber(column.Text)))
		}
	}
	switch {
	case v == different && cached.Opaque:
		return opaque
	case item.Value == nil && item.Fields == nil: // a list or a set
		return unknown
	}
	return v
}

// comparePaths judges a copy by the setting compare.
func comparePaths(t *keymap.Template, item sinks.Item, row []sources.Value, zone *time.Location) (v verdict) {
	if len(t.Audit) > 0 && item.Fields == nil && !gjson.ValidBytes(item.Value) {
		return notJSON
	}
	for path, field := range t.Audit {
		cached := gjson.GetBytes(item.Value, path)
		if text, ok := item.Fields[path]; ok {
			cached = gjson.Result{Type: gjson.String, Str: text, Raw: strconv.Quote(text)}
		}
		switch {
		case !cached.Exists():
		case row == nil:
			return different
		default:
			v = max(v, compareValue(cached, row[field], zone))
		}
	}
	return v
}

func verdictOf(same bool) verdict {
	if same {
		return equal
	}
	return different
}

// compareValue lets the application spell a value its own way: 10.5 or "10.50",
// true or 1, and a time in any of the usual forms.
func compareValue(cached gjson.Result, v sources.Value, zone *time.Location) verdict {
	v = v.Whole()
	switch {
	case v.Kind == sources.Unknown, v.Kind == sources.Document, v.Kind == sources.Binary:
		return unknown
	case v.Kind == sources.List:
		return compareList(cached, v, zone)
	case cached.Type == gjson.JSON:
		return unknown
	case v.Kind == sources.Null: // many languages have only a zero value for it
		return verdictOf(slices.Contains([]string{"", "0", "false"}, cached.String()))
	case cached.Type == gjson.Null:
		return different
	case cached.String() == v.Text:
		return equal
	case v.Kind == sources.Date, v.Kind == sources.Instant:
		return compareTime(cached.String(), v, zone)
	case v.Kind == sources.Text:
		return different
	}
	return compareNumber(cached, v)
}

func compareList(cached gjson.Result, v sources.Value, zone *time.Location) (all verdict) {
	elements := cached.Array()
	switch {
	case !cached.IsArray() || slices.ContainsFunc(elements, gjson.Result.IsArray):
		return unknown
	case len(elements) != len(v.Items) || len(elements) == 0:
		return verdictOf(len(elements) == len(v.Items))
	}
	for i, e := range elements {
		all = max(all, compareValue(e, v.Items[i], zone))
	}
	return all
}

// compareNumber compares by value, with true for 1 and false for 0. Texts that are no numbers compare in any case.
func compareNumber(cached gjson.Result, v sources.Value) verdict {
	number := func(text string) (*big.Float, bool) {
		switch text {
		case "true":
			text = "1"
		case "false":
			text = "0"
		}
		precision := uint(256)
		if v.Kind == sources.Float { // a FLOAT is printed with six digits
			precision = 16
		}
		return new(big.Float).SetPrec(precision).SetString(text)
	}
	text := cached.String()
	if cached.Type == gjson.Number {
		text = cached.Raw
	}
	x, okX := number(text)
	y, okY := number(v.Text)
	if !okX || !okY {
		return verdictOf(strings.EqualFold(text, v.Text))
	}
	return verdictOf(x.Cmp(y) == 0)
}

func compareTime(cached string, v sources.Value, zone *time.Location) verdict {
	parse := func(text string) (time.Time, bool) {
		for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", time.DateOnly} {
			if t, err := time.ParseInLocation(layout, text, zone); err == nil {
				return t, true
			}
		}
		return time.Time{}, false
	}
	x, okX := parse(cached)
	y, okY := parse(v.Text)
	if !okX || !okY {
		return unknown
	}
	// A DATETIME has no zone, so the application may have given it any.
	sameOnTheClock := v.Kind == sources.Date && x.Format(time.DateTime) == y.Format(time.DateTime)
	return verdictOf(x.Unix() == y.Unix() || sameOnTheClock)
}
