package envelope

import (
	"cmp"
	"encoding/base64"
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
}

// connectColumns reads the schema of an event, which may be absent.
func connectColumns(schema string) map[string]*column {
	columns := map[string]*column{}
	for _, f := range gjson.Get(strings.Clone(schema), `fields.#(field=="after").fields`).Array() {
		name, logical, parameters := f.Get("field").Str, f.Get("name").Str, f.Get("parameters").Map()
		c := &column{connectField: connectField{
			wire:  cmp.Or(logical[strings.LastIndex(logical, ".")+1:], f.Get("type").Str),
			scale: int(parameters["scale"].Int()), optional: f.Get("optional").Bool(), fallback: f.Get("default").Raw,
		}}
		if connectKinds[c.wire] == sources.Unknown {
			c.wire = f.Get("type").Str
		}
		// Under column.propagate.source.type. Of the sizes, only those of times and bytes are needed.
		typ := parameters["__debezium.source.column.type"].Str
		if length := parameters["__debezium.source.column.length"].Str; length != "" && !strings.Contains(typ, " ") {
			typ += "(" + length + ")"
		}
		if declared, known := ddl.Declare(name, typ); known && !declared.HasLabels() && declared.Type != "decimal" {
			c.sql = declared
		}
		columns[name] = c
	}
	return columns
}

var connectKinds = map[string]sources.Kind{
	"int8": sources.Integer, "int16": sources.Integer, "int32": sources.Integer, "int64": sources.Integer, "Year": sources.Integer, "Bits": sources.Integer,
	"Decimal": sources.Decimal, "VariableScaleDecimal": sources.Decimal, "float": sources.Float, "double": sources.Float, "float32": sources.Float, "float64": sources.Float,
	"boolean": sources.Bool, "string": sources.Text, "Enum": sources.Text, "Uuid": sources.UUID, "bytes": sources.Binary, "Json": sources.List, "array": sources.List,
	"Date": sources.Date, "Timestamp": sources.Date, "MicroTimestamp": sources.Date, "NanoTimestamp": sources.Date, "ZonedTimestamp": sources.Instant,
	"Time": sources.Duration, "MicroTime": sources.Duration, "NanoTime": sources.Duration,
	"IsoDate": sources.Date, "IsoTimestamp": sources.Date, "IsoTime": sources.Duration,
	"MicroDuration": sources.Document, "struct": sources.Document, "map": sources.Document,
}

// describe says what a purge may rely on. A boolean is spelt by its database, and so has no one form.
func (f connectField) describe(declared sources.Column) sources.Column {
	if kind := connectKinds[f.wire]; declared.Kind == sources.Unknown && kind != sources.Bool {
		return sources.Column{Kind: kind}
	}
	return declared
}

// wireOf returns how Debezium sends a type by default.
func wireOf(c ddl.Column) string {
	switch kind := ddl.KindOf(c.Type); {
	case c.Type == "bit":
		return "Bits"
	case c.Type == "enum":
		return "Enum"
	case c.Type == "date":
		return "Date"
	case c.Type == "datetime" && c.Size() > 3:
		return "MicroTimestamp"
	default:
		return map[sources.Kind]string{
			sources.Integer: "int64", sources.Decimal: "Decimal", sources.Float: "double", sources.Text: "string", sources.UUID: "Uuid", sources.Binary: "bytes",
			sources.Date: "Timestamp", sources.Instant: "ZonedTimestamp", sources.Duration: "MicroTime", sources.List: "Json", sources.Document: "struct",
		}[kind]
	}
}

// mayBeNull reports whether the converter may have put the default in place of a NULL, as it does unless told not to.
func (f connectField) mayBeNull(r gjson.Result) bool { return f.optional && f.fallback == r.Raw }

func isUnavailable(s string) bool {
	return s == "__debezium_unavailable_value" || s == "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="
}

// connectValue spells a time without zeros at the end of its fraction, as PostgreSQL does.
func (d *Decoder) connectValue(c *column, at cell) sources.Value {
	v := d.fromWire(c, at)
	if c.mayBeNull(at.Result) {
		return oneOf(v, null)
	}
	return v
}

func (d *Decoder) fromWire(c *column, at cell) sources.Value {
	if c.wire == "" && c.sql.Type != "" {
		c.wire, c.scale = wireOf(c.sql), scaleOf(c.sql)
	}
	switch kind := connectKinds[c.wire]; {
	case at.Type == gjson.Null:
		return null
	case isUnavailable(at.Str):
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
	case kind == sources.Decimal:
		return unscaled(at.Result, c.scale)
	case kind == sources.Binary:
		return fromBase64(c.sql, at.Str)
	case kind == sources.Date, kind == sources.Instant, kind == sources.Duration:
		return d.temporal(c.wire, at.Result)
	case kind == sources.Text && ddl.KindOf(c.sql.Type) == sources.Binary:
		return sqlvalue.Unknown("its bytes were sent as text; leave binary.handling.mode at bytes")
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

func (d *Decoder) temporal(wire string, r gjson.Result) sources.Value {
	if wire == "ZonedTimestamp" {
		at, err := time.Parse(time.RFC3339, r.Str)
		if err != nil {
			return misfit
		}
		return instantAt(at, d.opts.Location)
	}
	if strings.HasPrefix(wire, "Iso") {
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
