package sources

import (
	"encoding/binary"
	"math"
	"regexp"
	"strconv"
)

// A Kind is the type of a Value, as far as keys and lookups care.
type Kind uint8

// The kinds of value. Their numbers are stored; add new ones at the end.
const (
	Unknown  Kind = iota // not in the log; Text says why
	Null                 // SQL NULL, BSON null or an absent field
	Integer              // plain digits, of any width
	Decimal              // as the database prints it
	Float                // compares as a number, but has no agreed spelling
	Bool                 // "true" or "false"
	Text                 // UTF-8
	Binary               // raw bytes
	ObjectID             // lower-case hex
	UUID                 // dashed
	Date                 // DATE or DATETIME: a wall clock with no zone
	Duration             // TIME
	Instant              // TIMESTAMP or a BSON date, in the source's zone
	List                 // an array; see Items
	Document             // a whole document, or anything else unprintable
)

// Address is the Subtype of a Text that the database holds as an IP address.
const Address byte = 1

// OneOf is the Subtype of a List that stands for a single value, which may be any of its Items.
const OneOf byte = 2

// These are regular expressions for the texts of a UUID and of an ObjectID.
const (
	UUIDPattern     = `[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}`
	ObjectIDPattern = `[0-9a-f]{24}`
)

var objectIDText = regexp.MustCompile("^" + ObjectIDPattern + "$")

// IsObjectID reports whether a text is that of one.
func IsObjectID(text string) bool { return objectIDText.MatchString(text) }

// A Value is one field of a row.
type Value struct {
	Kind Kind
	// Subtype is the BSON subtype of a Binary, or Address, or OneOf.
	Subtype byte
	// Text is the value as it stands in a key.
	Text string
	// UnixMicro is the exact time of an Instant, whose Text may be ambiguous
	// when clocks go back.
	UnixMicro int64
	// Items are the elements of a List. None of them is a List.
	Items []Value
}

// Whole returns the text of a column that may also be read as JSON, and any other value as it is.
func (v Value) Whole() Value {
	if v.Kind == List && v.Subtype == OneOf && v.Text != "" {
		return v.Items[0]
	}
	return v
}

// Double returns f as an Integer if it is whole, so that numbers which a
// document store holds equal give the same key, and otherwise as a Float.
func Double(f float64) Value {
	switch {
	case f == 0: // also negative zero
		return Value{Kind: Integer, Text: "0"}
	case f == math.Trunc(f) && !math.IsInf(f, 0):
		return Value{Kind: Integer, Text: strconv.FormatFloat(f, 'f', 0, 64)}
	default:
		return Value{Kind: Float, Text: strconv.FormatFloat(f, 'g', -1, 64)}
	}
}

// RowID returns a text that is the same only for the same values. None of them may be a List.
func RowID(values []Value) string {
	id := make([]byte, 0, 64)
	for _, v := range values {
		id = append(id, byte(v.Kind), v.Subtype)
		id = binary.AppendVarint(id, v.UnixMicro)
		id = binary.AppendUvarint(id, uint64(len(v.Text)))
		id = append(id, v.Text...)
	}
	return string(id)
}
