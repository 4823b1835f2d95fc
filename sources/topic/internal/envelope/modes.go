package envelope

import (
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// Debezium's modes change how decimals, bytes and times are sent, and a record need not say which is in
// force. A column whose SQL type is known is therefore read in every form that fits, and a key goes for each.

// These forms have no name in a schema, which calls them strings and doubles.
const (
	printedDecimal = "printed decimal"
	roundedDecimal = "rounded decimal"
	hexBytes       = "hex"
	urlSafeBytes   = "url-safe base64"
)

// exactDigits is how many a double keeps.
const exactDigits = 15

var (
	earliest = time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC)
	latest   = time.Date(10_000, 1, 1, 0, 0, 0, 0, time.UTC)
)

// forms returns those in which a value of c may have come, or nil if c's own is the one.
func (c *column) forms(r gjson.Result) []string {
	kind := ddl.KindOf(c.sql.Type)
	plain := c.wire == "" || c.wire == "string" || c.wire == "double" || strings.HasPrefix(c.wire, "int") || strings.HasPrefix(c.wire, "float")
	switch {
	case c.sql.Type == "", !plain, kind == connectKinds[c.wire]:
		return nil
	case c.sql.Type == "bit" && r.Type == gjson.String:
		return []string{"Bits"}
	case c.sql.Type == "enum":
		return []string{"Enum"}
	case c.sql.Type == "date":
		return []string{"Date", "IsoDate"}
	case c.sql.Type == "bigint" && r.Type == gjson.String: // under bigint.unsigned.handling.mode=precise
		return []string{"Decimal", printedDecimal}
	case kind == sources.Decimal && r.Type == gjson.Number:
		return []string{roundedDecimal}
	case kind == sources.Decimal && r.IsObject():
		return []string{"VariableScaleDecimal"}
	case kind == sources.Decimal && c.wire != "":
		return []string{printedDecimal}
	}
	return formsOfKind[kind]
}

var formsOfKind = map[sources.Kind][]string{
	sources.Integer: {"int64"}, sources.Float: {"double"}, sources.Text: {"string"}, sources.UUID: {"Uuid"}, sources.List: {"Json"}, sources.Document: {"struct"},
	sources.Decimal:  {"Decimal", printedDecimal},
	sources.Binary:   {"bytes", urlSafeBytes, hexBytes},
	sources.Instant:  {"ZonedTimestamp"},
	sources.Date:     {"Timestamp", "MicroTimestamp", "NanoTimestamp", "IsoTimestamp"},
	sources.Duration: {"Time", "MicroTime", "NanoTime", "IsoTime"},
}

// eachReading returns all that a cell may stand for. Read converts it as a column of one form.
func (c *column) eachReading(at cell, read func(*column) sources.Value) sources.Value {
	forms := c.forms(at.Result)
	if forms == nil || len(at.path) > 0 {
		return c.withDoubts(at, read(c))
	}
	var all []sources.Value
	for _, form := range forms {
		as := *c
		as.wire = form
		as.scale = scaleOf(c.sql)
		as.coarse = form == "Timestamp" || form == "Time"
		v := read(&as)
		same := func(other sources.Value) bool { return v.Kind != sources.List && other.Text == v.Text }
		if v.Text != misfit.Text && !slices.ContainsFunc(all, same) && as.mayHold(at, v) {
			all = append(all, as.withDoubts(at, v))
		}
	}
	if all == nil {
		return misfit
	}
	return oneOf(all...)
}

// mayHold reports false for a reading that is too large for the column's type.
func (c *column) mayHold(at cell, v sources.Value) bool {
	const longestTime = 839 * time.Hour
	switch {
	case c.wire == "Time":
		return max(at.Int(), -at.Int()) < longestTime.Milliseconds()
	case v.Kind == sources.Binary && strings.HasSuffix(c.sql.Type, "binary") && c.sql.Size() > 0:
		return len(v.Text) <= c.sql.Size()
	}
	return true
}

// withDoubts adds to v what its form may have lost.
func (c *column) withDoubts(at cell, v sources.Value) sources.Value {
	switch {
	case c.coarse && c.wire == "Time" && (at.Type == gjson.Null || at.Raw == "0"):
		v = oneOf(v, sqlvalue.Unknown("this may stand for a time that is negative or over a day; leave time.precision.mode at its default"))
	case at.Type != gjson.Number:
	case c.coarse && (c.sql.Type == "" || c.sql.Size() > 3):
		v = oneOf(v, sqlvalue.Unknown("the record may lack its microseconds; leave time.precision.mode at its default"))
	case c.wire == roundedDecimal && len(strings.TrimLeft(strings.NewReplacer("-", "", ".", "").Replace(v.Text), "0")) > exactDigits:
		v = oneOf(v, sqlvalue.Unknown("it has more digits than a double keeps; leave decimal.handling.mode at precise"))
	}
	if c.mayBeNull(at.Result) {
		return oneOf(v, null)
	}
	return v
}

func (c *column) bytes(encoded string) sources.Value {
	decode := base64.StdEncoding.DecodeString
	switch c.wire {
	case hexBytes:
		decode = hex.DecodeString
	case urlSafeBytes:
		decode = base64.URLEncoding.DecodeString
	}
	data, err := decode(encoded)
	if err != nil {
		return misfit
	}
	return bytesOf(c.sql, data)
}
