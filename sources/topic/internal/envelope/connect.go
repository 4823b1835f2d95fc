package envelope

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// A connectField is what Kafka Connect's schema says of a column.
type connectField struct {
	// wire is the end of its logical name, such as "MicroTime", or else its type, such as "int64".
	wire     string
	scale    int
	optional bool
	// fallback is the JSON of its default.
	fallback string
	// coarse says that a time has been cut to milliseconds, as time.precision.mode=connect does.
	coarse bool
	// mysql says that a boolean is a number in the database, and base64 that a string may be bytes.
	mysql, base64 bool
}

// columns reads the schema of an event, which may be absent.
func (e *debeziumEvent) columns() map[string]*column {
	columns := map[string]*column{}
	gjson.Get(strings.Clone(e.schema.Raw), `fields.#(field=="after").fields`).ForEach(func(_, f gjson.Result) bool {
		name := f.Get("field").Str
		logical := f.Get("name").Str
		parameters := f.Get("parameters").Map()
		c := &column{connectField: connectField{
			wire:     cmp.Or(logical[strings.LastIndex(logical, ".")+1:], f.Get("type").Str),
			scale:    int(parameters["scale"].Int()),
			optional: f.Get("optional").Bool(),
			fallback: f.Get("default").Raw,
			coarse:   strings.HasPrefix(logical, "org.apache.kafka.connect.data.Time"),
			mysql:    e.isMySQL(),
			base64:   e.connector == tiCDC,
		}}
		if connectKinds[c.wire] == sources.Unknown {
			c.wire = f.Get("type").Str
		}
		if declared, known := ddl.Declare(name, propagatedType(parameters, e.isMySQL())); known && !declared.HasLabels() {
			c.sql = declared
		}
		columns[name] = c
		return len(columns) < maxColumns
	})
	return columns
}

// propagatedType returns what column.propagate.source.type says, as a type of MySQL. Of
// another database's it takes only those that a mode disguises.
func propagatedType(parameters map[string]gjson.Result, mysql bool) string {
	const of = "__debezium.source.column."
	name, options, _ := strings.Cut(strings.ToLower(parameters[of+"type"].Str), " ")
	length := parameters[of+"length"].Int()
	scale := parameters[of+"scale"].Int()
	switch {
	case name == "decimal" || name == "numeric":
		if length < 1 || length > maxDigits { // so it has no scale of its own
			return ""
		}
		return fmt.Sprintf("decimal(%d,%d)", length, scale)
	case name == "bytea":
		return "blob"
	case !mysql:
		return ""
	case length > 0:
		return fmt.Sprintf("%s(%d) %s", name, length, options)
	}
	return name + " " + options
}

var connectKinds = map[string]sources.Kind{
	"int8": sources.Integer, "int16": sources.Integer, "int32": sources.Integer, "int64": sources.Integer, "Year": sources.Integer, "Bits": sources.Integer,
	"Decimal": sources.Decimal, "VariableScaleDecimal": sources.Decimal, "float": sources.Float, "double": sources.Float, "float32": sources.Float, "float64": sources.Float,
	"boolean": sources.Bool, "string": sources.Text, "Enum": sources.Text, "Uuid": sources.UUID, "bytes": sources.Binary, "Json": sources.List, "array": sources.List,
	"Date": sources.Date, "Timestamp": sources.Date, "MicroTimestamp": sources.Date, "NanoTimestamp": sources.Date, "ZonedTimestamp": sources.Instant,
	"Time": sources.Duration, "MicroTime": sources.Duration, "NanoTime": sources.Duration,
	"IsoDate": sources.Date, "IsoTimestamp": sources.Date, "IsoTime": sources.Duration,
	printedDecimal: sources.Decimal, roundedDecimal: sources.Decimal, hexBytes: sources.Binary, urlSafeBytes: sources.Binary,
	"MicroDuration": sources.Document, "struct": sources.Document, "map": sources.Document,
}

// describe says what a purge may rely on.
func (f connectField) describe(declared sources.Column) sources.Column {
	switch kind := connectKinds[f.wire]; {
	case declared.Kind != sources.Unknown:
		return declared
	case kind == sources.Bool && f.mysql:
		return sources.Column{Kind: sources.Integer}
	default:
		return sources.Column{Kind: kind}
	}
}

// mayBeNull reports whether the converter may have put the default in place of a NULL, as it does unless told not to.
func (f connectField) mayBeNull(r gjson.Result) bool { return f.optional && f.fallback == r.Raw }

// connectValue spells a time without zeros at the end of its fraction, as PostgreSQL does.
func (d *Decoder) connectValue(c *column, at cell) sources.Value {
	return c.eachReading(at, func(c *column) sources.Value { return d.fromWire(c, at) })
}

// fromWire reads a cell by its type in Kafka Connect's schema.
func (d *Decoder) fromWire(c *column, at cell) sources.Value {
	switch kind := connectKinds[c.wire]; {
	case at.Type == gjson.Null:
		return null
	case isUnavailable(at.Raw):
		return sqlvalue.Unknown("PostgreSQL left out a large value; run ALTER TABLE … REPLICA IDENTITY FULL")
	case kind == sources.List, len(at.path) > 0:
		return inJSON(scalar(at.Result), at.path)
	case at.IsBool():
		return sources.Value{Kind: sources.Bool, Text: at.Raw}
	case kind == sources.Unknown:
		return d.connectUntyped(c, at)
	case c.wire == "Bits":
		return bits(at.Str)
	case kind == sources.Integer:
		return integer(at.Raw)
	case c.wire == "VariableScaleDecimal":
		return c.variableScale(at.Result)
	case c.wire == printedDecimal, c.wire == roundedDecimal:
		return decimal(scalar(at.Result), c.scale)
	case kind == sources.Decimal:
		return unscaled(at.Result, c.scale)
	case kind == sources.Binary:
		return c.bytes(at.Str)
	case kind == sources.Date, kind == sources.Instant, kind == sources.Duration:
		return d.temporal(c.wire, at.Result)
	case c.wire == "string" && c.base64 && c.sql.Type == "":
		return c.untypedText(at.Str, maxwellWord)
	case c.wire == "string":
		return textOf(c.sql, at.Str)
	case kind == sources.Document:
		return document
	default:
		return sources.Value{Kind: kind, Text: scalar(at.Result)}
	}
}

// bits come with the lowest byte first.
func bits(encoded string) sources.Value {
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(data) > maxDigits {
		return misfit
	}
	slices.Reverse(data)
	return integer(new(big.Int).SetBytes(data).String())
}

// unscaled converts a DECIMAL: a number, or its digits in two's complement.
func unscaled(r gjson.Result, scale int) sources.Value {
	if r.Type == gjson.Number {
		return decimal(r.Raw, scale)
	}
	data, err := base64.StdEncoding.DecodeString(r.Str)
	if err != nil || len(data) == 0 || len(data) > maxDigits {
		return misfit
	}
	n := new(big.Int).SetBytes(data)
	if data[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(data))))
	}
	return decimal(n.String()+"e"+strconv.Itoa(-scale), 0)
}

// variableScale converts a NUMERIC without a declared scale, whose zeros at the end Debezium drops.
func (c *column) variableScale(r gjson.Result) sources.Value {
	v := unscaled(r.Get("value"), int(r.Get("scale").Int()))
	if c.sql.Type == "" {
		return oneOf(v, sqlvalue.Unknown("the record lacks the zeros at the end of a NUMERIC with no scale; give its type under the source's columns"))
	}
	return decimal(v.Text, scaleOf(c.sql))
}

// temporal reads a date or a time by the name that Debezium gives to its type.
func (d *Decoder) temporal(wire string, r gjson.Result) sources.Value {
	if wire == "ZonedTimestamp" {
		at, err := time.Parse(time.RFC3339, r.Str)
		if err != nil {
			return misfit
		}
		return instantAt(at, d.opts.Location)
	}
	if strings.HasPrefix(wire, "Iso") {
		if r.Type != gjson.String {
			return misfit
		}
		s := strings.Replace(strings.TrimSuffix(r.Str, "Z"), "T", " ", 1)
		if strings.Contains(s, ".") {
			s = strings.TrimSuffix(strings.TrimRight(s, "0"), ".")
		}
		return sources.Value{Kind: connectKinds[wire], Text: s}
	}
	n, err := strconv.ParseInt(r.Raw, 10, 64)
	switch {
	case err != nil:
		return misfit
	case wire == "Timestamp" && (n < earliest.UnixMilli() || n > latest.UnixMilli()):
		return misfit
	case wire == "Date":
		return sources.Value{Kind: sources.Date, Text: time.Unix(n*24*60*60, 0).UTC().Format(time.DateOnly)}
	case strings.HasPrefix(wire, "Nano"):
		n /= 1000
	case !strings.HasPrefix(wire, "Micro"):
		n *= 1000
	}
	if connectKinds[wire] == sources.Duration {
		return span(n)
	}
	return wallClock(n)
}
