package envelope

import (
	"regexp"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/sources"
)

// Without its schema, Debezium's number may count days or microseconds, and its string may be base64. A value
// is taken at its word only where that is unlikely, and not once its column has shown another that was in doubt.

var (
	idName = regexp.MustCompile(`(^|_)(?i:id)$|[a-z]I[dD]$`)
	// A DECIMAL in base64 starts with a capital or a slash, unless it nearly fills its bytes.
	debeziumWord = regexp.MustCompile(`^[a-z0-9]*$`)
)

// smallDigits make a number that, as a date, would lie in the years from 1970 to 1997.
const smallDigits = 4

// connectUntyped reads a value of a column whose type is not known. Text that may be JSON or a time stands for both readings.
func (d *Decoder) connectUntyped(c *column, at cell) sources.Value {
	switch {
	case at.Type == gjson.JSON:
		return inJSON(at.Raw, nil)
	case at.Type == gjson.Number && !isInteger(at.Raw):
		return c.doubted(decimal(at.Raw, 0), "a float, or a DECIMAL that has lost its zeros")
	case at.Type == gjson.Number:
		return c.untypedInteger(at)
	case strings.HasPrefix(at.Str, "[") || strings.HasPrefix(at.Str, `"`):
		if validate(at.Str) == nil {
			return oneOf(text(at.Str), inJSON(at.Str, nil))
		}
	case strings.HasSuffix(at.Str, "Z"):
		if moment, err := time.Parse(time.RFC3339, at.Str); err == nil {
			return oneOf(text(at.Str), c.digits().spellings(instantAt(moment, d.opts.Location)))
		}
	}
	return c.untypedText(at.Str, debeziumWord)
}

// untypedInteger takes an integer for one if it is small, or if its column is named like an id and has shown nothing else.
// A column's shown says whether its values have so far seemed plain, or encoded.
func (c *column) untypedInteger(at cell) sources.Value {
	if c.shown == nothing && idName.MatchString(at.name) {
		c.shown = plain
	}
	switch v := integer(at.Raw); {
	case at.Raw[0] == '-':
		return c.doubted(v, "a date, a time or a large unsigned number")
	case c.shown == encoded, c.shown == nothing && len(at.Raw) > smallDigits:
		return c.doubted(v, "a date or a time")
	default:
		return v
	}
}
