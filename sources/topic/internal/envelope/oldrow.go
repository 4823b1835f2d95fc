package envelope

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// Unless a table has REPLICA IDENTITY FULL, PostgreSQL logs only some columns of an old row. Debezium
// fills the others with their defaults, or with the NULL or zero of their types, and does not say which.

const postgreSQL = "postgresql"

var noOldValue = sqlvalue.Unknown("the record may have no old value; on PostgreSQL, run ALTER TABLE … REPLICA IDENTITY FULL")

// oldRow converts t.before.
func (d *Decoder) oldRow(t *table, e *debeziumEvent, key string, value converter) []sources.Value {
	if !e.before.IsObject() {
		t.whole = false
		return d.keyOnly(t, key, value)
	}
	row := d.convert(t, t.before, value)
	if e.connector != postgreSQL {
		return row
	}
	primary := primaryOf(namesIn(parseKey(key)))
	if primary == nil {
		primary = firstName(e.before)
	}
	t.whole = t.isWhole(e, primary)
	if t.whole {
		return row
	}
	for i, at := range t.before {
		switch {
		case t.column(at.name).mayBeFiller(at.Result):
			row[i] = noOldValue
		case !e.schema.IsObject() && !slices.Contains(primary, at.name): // its default is not known
			row[i] = oneOf(row[i], noOldValue)
		}
	}
	return row
}

// keyOnly knows only the primary key. A change of that comes as a delete and an insert.
func (d *Decoder) keyOnly(t *table, key string, value converter) []sources.Value {
	t.find(t.before, parseKey(key))
	row := d.convert(t, t.before, value)
	for i, at := range t.before {
		if !at.Exists() {
			row[i] = noOldValue
		}
	}
	return row
}

// isWhole reports whether an old row shows that all of it was logged or, after an earlier one did, does not show the opposite.
func (t *table) isWhole(e *debeziumEvent, primary []string) bool {
	var anyFiller, fillerInKey, anyReal, realNullable bool
	eachMember(e.before, func(name string, value gjson.Result) {
		c := t.column(name)
		inKey := slices.Contains(primary, name)
		switch {
		case c.mayBeFiller(value):
			anyFiller = true
			fillerInKey = fillerInKey || inKey
		case !inKey:
			anyReal = true
			realNullable = realNullable || c.optional
		}
	})
	switch {
	case !anyFiller:
		return true
	case realNullable: // an identity has no column that can be NULL
		return true
	case fillerInKey:
		return false
	case e.op == "u": // which logs its identity only if that has changed
		return true
	default:
		return anyReal && t.whole
	}
}

// What Debezium makes up for a type that cannot be NULL, in each of its modes, is one of zeros,
// or begins with a key of paddedZeros and goes on with the characters of its value.
var (
	zeros       = []string{"null", "false", "[]", "{}", `""`, `"{}"`, "0", `"0"`, `{"scale":0,"value":"AA=="}`}
	paddedZeros = map[string]string{"0.": "0", `"0.`: `0"`, `"A`: `A="`, `"1970-01-01`: zeroTail, `"00:00:00`: zeroTail, `"00000000-`: zeroTail, `"P0Y`: zeroTail}
)

const zeroTail = `-0:.TZMDHS"`

func (c *column) mayBeFiller(value gjson.Result) bool {
	for start, padding := range paddedZeros {
		if rest, ok := strings.CutPrefix(value.Raw, start); ok && strings.Trim(rest, padding) == "" {
			return true
		}
	}
	return value.Raw == c.fallback || slices.Contains(zeros, value.Raw)
}

// placeholders stand for a large value that was not logged: as text, as bytes in each mode, and in arrays of integers and of UUIDs.
var placeholders = []string{
	"__debezium_unavailable_value", "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ", "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
	"[95,95,100,101,98,101,122,105,117,109,95,", "b68a35a7-17ad-35b3-af2a-ae46edb4545a",
}

func isUnavailable(json string) bool {
	const longest = 100 // that of a map
	return len(json) > len(placeholders[0]) && len(json) < 2*longest && slices.ContainsFunc(placeholders, func(p string) bool { return strings.Contains(json, p) })
}
