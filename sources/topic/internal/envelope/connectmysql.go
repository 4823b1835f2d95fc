package envelope

import (
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// connectValueOfMySQL undoes what Debezium does to the values of MySQL. Where that has lost something, each value counts that it may have been.
func (d *Decoder) connectValueOfMySQL(c *column, at cell) sources.Value {
	return c.eachReading(at, func(c *column) sources.Value {
		v := d.fromWire(c, at)
		if len(at.path) > 0 || connectKinds[c.wire] == sources.List {
			return v
		}
		if zeros := c.zeroDates(v); zeros != nil {
			return oneOf(append(zeros, c.asMySQL(v))...)
		}
		return c.asMySQL(v)
	})
}

// asMySQL undoes what Debezium's connector changes in a value, so that it reads as MySQL prints it.
func (c *column) asMySQL(v sources.Value) sources.Value {
	switch {
	case v.Kind == sources.Bool && v.Text == "true":
		return integer("1")
	case v.Kind == sources.Bool:
		return integer("0")
	case v.Kind == sources.Integer && c.wire == "int64" && v.Text[0] == '-': // a large BIGINT UNSIGNED turns negative
		signed, _ := strconv.ParseInt(v.Text, 10, 64) // it is an int64
		unsigned := integer(strconv.FormatUint(uint64(signed), 10))
		if c.sql.Type == "" {
			return oneOf(v, unsigned)
		} else if c.sql.Unsigned {
			return unsigned
		}
	case v.Kind == sources.Text && strings.Contains(v.Text, `\,`): // it escapes the comma in a label
		label := text(strings.ReplaceAll(v.Text, `\,`, ","))
		switch c.wire {
		case "Enum":
			return label
		case "":
			return oneOf(v, label)
		}
	case v.Kind == sources.Duration, v.Kind == sources.Instant, v.Kind == sources.Date && strings.Contains(v.Text, " "):
		return c.digits().spellings(v)
	}
	return v
}

// zeroDates returns those that v may stand for: they come as NULL or, where the column cannot be that, as the start of 1970.
func (c *column) zeroDates(v sources.Value) []sources.Value {
	kind := connectKinds[c.wire]
	isEpoch := v.Text == "1970-01-01" || v.Text == "1970-01-01 00:00:00" || (v.Kind == sources.Instant && v.UnixMicro == 0)
	mayBeZero := v.Kind == sources.Null || (isEpoch && !c.optional)
	switch {
	case !mayBeZero, kind != sources.Date && kind != sources.Instant:
		return nil
	case strings.HasSuffix(c.wire, "Date"):
		return []sources.Value{{Kind: sources.Date, Text: "0000-00-00"}}
	}
	return []sources.Value{c.digits().spellings(sources.Value{Kind: sources.Date, Text: "0000-00-00 00:00:00"})}
}

// digits are known from the column's SQL type, and else only roughly from its unit.
func (c *column) digits() digits {
	switch {
	case c.sql.Type != "":
		return digits{c.sql.Size(), min(c.sql.Size(), microDigits)}
	case c.wire == "Timestamp", c.wire == "Time": // or it is coarse, and so a gap
		return digits{0, 3}
	}
	return digits{0, microDigits}
}
