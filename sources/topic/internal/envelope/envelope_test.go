package envelope

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/fuzzing"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/topic/coltype"
)

func newDecoder(t testing.TB, format string, declared ...coltype.Declaration) *Decoder {
	watches := sources.Watches{{Table: sources.Table{DB: "t", Name: "p"}, Fields: []string{"v", "j.a"}, Changed: true}}
	d, err := New(Options{Format: format, Watches: watches, Location: time.FixedZone("", 3600), Declared: declared})
	require.NoError(t, err)
	return d
}

// spelt shows a value: its readings with | between them, NULL, or ? for one that is a gap.
func spelt(v sources.Value) string {
	switch v.Kind {
	case sources.Null:
		return "NULL"
	case sources.Unknown, sources.Float, sources.Document:
		return "?"
	case sources.List:
		var all []string
		for _, item := range v.Items {
			all = append(all, spelt(item))
		}
		return strings.Join(all, "|")
	}
	return v.Text
}

func canalRow(typ, value string) string {
	return fmt.Sprintf(`{"type":"INSERT","database":"t","table":"p","es":1000,"mysqlType":{"V":%q},"data":[{"V":%s}]}`, typ, value)
}

func maxwellRow(_, value string) string {
	return `{"type":"bootstrap-insert","database":"t","table":"p","data":{"v":` + value + `}}`
}

func debeziumRow(field, value string) string {
	event := `{"op":"r","source":{"connector":"mysql","db":"t","table":"p"},"after":{"v":` + value + `}}`
	if field == "" {
		return event
	}
	return `{"payload":` + event + `,"schema":{"fields":[{"field":"after","fields":[{"field":"v",` + field + `}]}]}}`
}

func propagated(typ string, length, scale int) string {
	const of = "__debezium.source.column."
	return fmt.Sprintf(`"parameters":{"%stype":%q,"%[1]slength":"%[3]d","%[1]sscale":"%[4]d"}`, of, typ, length, scale)
}

var (
	rows = map[string]func(typ, value string) string{"canal": canalRow, "maxwell": maxwellRow, "debezium": debeziumRow}

	values = []struct{ format, typ, value, want string }{
		{"canal", "bigint(20) unsigned", `"18446744073709551615"`, "18446744073709551615"},
		{"canal", "year(4)", `"0000"`, "0"},
		{"canal", "varchar(20)", `"caf\ufffd"`, "?"},
		{"canal", "text", `"\ufffd\ufffd"`, "?"},
		{"canal", "enum('a')", `"\ufffd"`, "?"},
		{"canal", "decimal(10,2)", `"10.5"`, "10.50"},
		{"canal", "decimal", `"0E-8"`, "0.00000000"},
		{"canal", "double", `"1.0E10"`, "?"},
		{"canal", "binary(3)", `"\u00ff"`, "\xff\x00\x00"},
		{"canal", "blob", `"中"`, "?"},
		{"canal", "enum('a','it''s')", `"2"`, "it's"},
		{"canal", "enum", `"2"`, "?"},
		{"canal", "set('a','b','c')", `"5"`, "a,c"},
		{"canal", "datetime(3)", `"2024-02-29 01:02:03"`, "2024-02-29 01:02:03.000"},
		{"canal", "timestamp", `"2024-02-29 01:02:03"`, "2024-02-29 01:02:03"},
		{"canal", "timestamp(1)", `"0000-00-00 00:00:00"`, "0000-00-00 00:00:00.0"},
		{"canal", "json", `"[1, \"x\"]"`, "1|x"},
		{"canal", "varchar(9)", `null`, "NULL"},
		{"maxwell", "", `9007199254740993`, "9007199254740993"},
		{"maxwell", "", `10.50`, "10.50"},
		{"maxwell", "", `1E+3`, "1000"},
		{"maxwell", "", `"Anna"`, "Anna"},
		{"maxwell", "", `"YQ=="`, "YQ==|?"},
		{"maxwell", "varbinary(9)", `"YQ=="`, "a"},
		{"maxwell", "", `["a","b"]`, "a,b|a|b"},
		{"maxwell", "set('a','b')", `["a","b"]`, "a,b"},
		{"maxwell", "", `"2024-02-29 23:30:00"`, "2024-02-29 23:30:00|2024-03-01 00:30:00"},
		{"maxwell", "timestamp", `"2024-02-29 23:30:00"`, "2024-03-01 00:30:00"},
		{"debezium", "", `101`, "101"},
		{"debezium", "", `19782`, "19782|?"},
		{"debezium", "", `"Aw0/"`, "Aw0/|?"},
		{"debezium", `"type":"bytes","name":"x.Decimal","parameters":{"scale":"2"}`, `"+w=="`, "-0.05"},
		{"debezium", `"type":"bytes","name":"x.Decimal","parameters":{"scale":"3"}`, `12345.11`, "12345.110"},
		{"debezium", `"type":"bytes","name":"x.Decimal","parameters":{"scale":"2000000000"}`, `"AQ=="`, "?"},
		{"debezium", `"type":"int64"`, `-1`, "-1|18446744073709551615"},
		{"debezium", `"type":"int64","name":"x.Timestamp"`, `1709168523500`, "2024-02-29 01:02:03.5|2024-02-29 01:02:03.50|2024-02-29 01:02:03.500"},
		{"debezium", `"type":"int32","name":"x.Date"`, `0`, "0000-00-00|1970-01-01"},
		{"debezium", `"type":"string","optional":true,"default":"d"`, `"d"`, "d|NULL"},
		{"debezium", `"type":"string"`, `"__debezium_unavailable_value"`, "?"},
		{"debezium", `"type":"array"`, `["__debezium_unavailable_value"]`, "?"},
		{"debezium", `"type":"string"`, `"5f5f646562657a69756d5f756e617661696c61626c655f76616c7565"`, "?"},
		{"debezium", `"type":"int64","name":"org.apache.kafka.connect.data.Timestamp"`, `1709168523123`, "2024-02-29 01:02:03.123|?"},
		{"debezium", `"type":"string",` + propagated("VARBINARY", 9, 0), `"_-8="`, "\xff\xef"},
		{"debezium", `"type":"string",` + propagated("BINARY", 2, 0), `"61ff"`, "a\xff"},
		{"debezium", `"type":"double",` + propagated("DECIMAL", 10, 2), `10.5`, "10.50"},
		{"debezium", `"type":"double",` + propagated("DECIMAL", 20, 0), `1.0E20`, "100000000000000000000|?"},
		{"canal", "longtext", `"[1, {}]"`, "[1, {}]|1"},
	}
)

func TestValuesAreSpeltAsFromTheBinlog(t *testing.T) {
	for _, c := range values {
		var declared []coltype.Declaration
		if declaration, err := coltype.Declare("t.*.v", c.typ); err == nil && c.format == "maxwell" {
			declared = append(declared, declaration)
		}
		d := newDecoder(t, c.format, declared...)
		require.NoError(t, d.Add(nil, []byte(rows[c.format](c.typ, c.value))))
		assert.Equal(t, c.want, spelt(d.Take().Changes[0].After[0]), "%+v", c)
	}
}

const (
	canalOfP   = `"database":"t","table":"p"`
	fromMySQL  = `"source":{"connector":"mysql","db":"t","table":"p"`
	fromPG     = `"source":{"connector":"postgresql","db":"x","schema":"t","table":"p"}`
	fromMongo  = `"source":{"connector":"mongodb","db":"t","collection":"p"}`
	typedAsInt = `{"type":"INSERT",` + canalOfP + `,"es":5000,"mysqlType":{"v":"int"},"data":[]}` + "\n"
)

// records are each one or more lines, with what they come to.
var records = []struct{ format, lines, want string }{
	{"canal", `{"type":"UPDATE",` + canalOfP + `,"data":[{"v":"b","j":"{\"a\":1}"}],"old":[{"v":null}]}`, "NULL,1>b,1 changed [v]"},
	{"canal", `{"type":"UPDATE",` + canalOfP + `,"data":[{"v":"b"},{"v":"c"}],"old":[{"v":"a"}]}`, "a,?>b,? changed [v]; ?,?>c,?; incomplete"},
	{"canal", `{"type":"UPDATE",` + canalOfP + `,"pkNames":["v"],"data":[{"v":"b","j":"{}"}],"old":[{}]}`, "b,?>b,NULL"},
	{"canal", `{"type":"UPDATE",` + canalOfP + `,"pkNames":["v"],"data":[{"v":"b","j":"{}"}],"old":[{"v":"a"}]}`, "a,?>b,NULL"},
	{"canal", `{"type":"INSERT",` + canalOfP + `,"data":[{}` + strings.Repeat(",{}", 100_000) + `]}`, "incomplete"},
	{"canal", `{"type":"INSERT",` + canalOfP + `,"data":[{}` + strings.Repeat(",{}", 5_000_000) + `]}`, "more than 200,000 values"},
	{"canal", `{"type":"ERASE","database":"other","table":"a","sql":"DROP TABLE other.a, P"}`, "truncate"},
	{"canal", `{"type":"ERASE","database":"other","table":"p","sql":"DROP TABLE p"}`, ""},
	{"canal", typedAsInt + `{"type":"ALTER",` + canalOfP + `,"es":6000,"sql":"ALTER TABLE P MODIFY v BIGINT"}`, "alter"},
	{"debezium", `{"op":"d","before":{"v":0,"j":"{\"a\":1}"},` + fromPG + `}`, "?,1|?>"},
	{"debezium", `{"op":"u","before":{"v":2,"j":null},"after":{"v":2,"j":"{\"a\":1}"},` + fromPG + `}`, "2,NULL>2,1 changed [j]"},
	{"debezium", `{"op":"u","before":"{\"v\":1}","updateDescription":{"updatedFields":"{\"v\":2}"},` + fromMongo + `}`, "1,NULL>?,NULL changed [v]"},
	{"canal", `{"type":"DELETE","database":"t","table":"other","data":[{"v":"b"}]}`, ""},
	{"canal", `{"type":"UPDATE",` + canalOfP + `,"data":null,"sql":"UPDATE p SET v = 1"}`, "statement"},
	{"canal", `{"type":"QUERY","database":"t","sql":"DROP DATABASE t"}`, "truncate"},
	{"canal", `{"type":"QUERY","database":"","sql":"XA START 'x'"}`, ""},
	{"canal", `{"type":"RENAME","database":"t","table":"q","sql":"RENAME TABLE p TO q"}`, "rename"},
	{"canal", typedAsInt + `{"type":"ALTER",` + canalOfP + `,"es":6000,"sql":"ALTER TABLE p MODIFY v BIGINT"}`, ""},
	// The row is from after the ALTER, and came first through another partition.
	{"canal", typedAsInt + `{"type":"ALTER",` + canalOfP + `,"es":5000,"sql":"ALTER TABLE p MODIFY v INT"}`, "alter"},
	{"canal", `{"type":"TIDB_WATERMARK"}`, ""},
	{"canal", `{"op":"c"}`, "no change event"},
	{"canal", "\x08\x01\x10\x07", "looks like Avro or protobuf"},
	{"canal", strings.Repeat("[", 1_000_000), "nested more than 128"},
	{"canal", `"` + strings.Repeat("[", 200) + `"`, "no change event"},
	{"canal", strings.Repeat(" ", maxBytes+1), "larger than 16 MiB"},
	{"maxwell", `{"type":"update",` + canalOfP + `,"data":{"v":2,"j":{"a":"x"}},"old":{"j":{"a":[1,2]}}}`, "2,1|2>2,x changed [j]"},
	{"maxwell", `{"type":"table-drop",` + canalOfP + `}`, "truncate"},
	{"maxwell", `{"type":"table-alter",` + canalOfP + `,"sql":"alter table p add index (v)"}`, ""},
	{"maxwell", `{"type":"bootstrap-start",` + canalOfP + `,"data":{}}`, ""},
	{"maxwell", `{"type":"insert",` + canalOfP + `}`, "no change event"},
	{"debezium", `{"op":"t",` + fromMySQL + `}}`, "truncate"},
	{"debezium", `{"ddl":"DROP TABLE IF EXISTS t.p","databaseName":"t",` + fromMySQL + `,"snapshot":"true"}}`, ""},
	{"debezium", `{"ddl":"DROP TABLE IF EXISTS t.p","databaseName":"t",` + fromMySQL + `,"snapshot":"false"}}`, "truncate"},
	{"debezium", `{"op":"u","before":null,"after":{"v":2,"j":null},` + fromPG + `}`, "?,?>2,NULL"},
	{"debezium", `{"op":"d","before":{"v":2,"j":null},` + fromPG + `}`, "2,?>"},
	{"debezium", `{"op":"d","before":{"v":2,"j":null,"n":1},` + fromPG + `}`, "2,?>"},
	{"debezium", `{"op":"u","after":"{\"v\":{\"$numberLong\":\"7\"},\"j\":[{\"a\":1}]}","updateDescription":{"updatedFields":"{\"j.0.a\":1}","removedFields":["k"]},` + fromMongo + `}`,
		"?,?>7,1 changed [j.0.a k]"},
	{"debezium", `{"ts_ms":1}` + "\n" + `{"schema":null,"payload":null}` + "\n" + `{"status":"END","id":"1","event_count":1}`, ""},
	{"debezium", `{"id":1,"v":2}`, "no change event"},
}

func TestRecordsBecomeChangesAndGaps(t *testing.T) {
	row := func(values []sources.Value) string {
		return strings.Join(slices.Collect(func(yield func(string) bool) {
			for _, v := range values {
				yield(spelt(v))
			}
		}), ",")
	}
	for _, c := range records {
		d := newDecoder(t, c.format)
		var err error
		for line := range strings.Lines(c.lines) {
			err = errors.Join(err, d.Add(nil, []byte(line)))
		}
		if err != nil && c.want != "" {
			assert.ErrorContains(t, err, c.want, "%.200s", c.lines)
			continue
		}
		require.NoError(t, err, c.lines)
		var got []string
		b := d.Take()
		for _, change := range b.Changes {
			got = append(got, strings.TrimSuffix(fmt.Sprint(row(change.Before), ">", row(change.After), " changed ", change.Changed), " changed []"))
		}
		for _, g := range b.Gaps {
			got = append(got, string(g.Kind))
		}
		assert.Equal(t, c.want, strings.Join(got, "; "), c.lines)
	}
}

// fuzz requires whole rows of the watched table, and never both silence and broken JSON.
func fuzz(f *testing.F, format string) {
	for _, c := range values {
		if c.format == format {
			f.Add(`{"v":1}`, rows[format](c.typ, c.value))
		}
	}
	for _, c := range records {
		if c.format == format && len(c.lines) < 1000 {
			f.Add(`{"id":"1"}`, c.lines)
		}
	}
	f.Fuzz(func(t *testing.T, key, lines string) {
		d := newDecoder(t, format)
		for line := range strings.Lines(lines) {
			if d.Add([]byte(key), []byte(line)) == nil {
				require.True(t, json.Valid([]byte(line)))
			}
		}
		for _, c := range d.Take().Changes {
			require.Equal(t, "t.p", c.Table.String())
			require.Contains(t, [][2]int{{0, 2}, {2, 0}, {2, 2}}, [2]int{len(c.Before), len(c.After)})
			for _, v := range slices.Concat(c.Before, c.After) {
				require.False(t, slices.ContainsFunc(v.Items, func(item sources.Value) bool { return item.Kind == sources.List }))
			}
		}
	})
}

func FuzzCanal(f *testing.F)    { fuzz(f, "canal") }
func FuzzDebezium(f *testing.F) { fuzz(f, "debezium") }
func FuzzMaxwell(f *testing.F)  { fuzz(f, "maxwell") }

func FuzzLongRecord(f *testing.F) {
	for _, c := range records {
		if at := strings.Index(c.lines, `"v"`); at > 0 && len(c.lines) < 255 {
			f.Add(c.lines, uint8(at), uint8(strings.IndexAny(c.lines[at:], ",}")+1))
		}
	}
	f.Fuzz(func(t *testing.T, text string, from, length uint8) {
		long := []byte(fuzzing.Inflated(text, from, length))
		for format := range formats {
			fuzzing.Within(t, len(long), func() { _ = newDecoder(t, format).Add(nil, long) })
		}
	})
}

func TestTextThatCanalSpoiltCountsAsChanged(t *testing.T) {
	d := newDecoder(t, "canal")
	const update = `{"type":"UPDATE","database":"t","table":"p","mysqlType":{"a":"text","n":"int"},"data":[{"a":"\ufffd","n":"2"}],"old":[{"a":"\ufffd","n":"1"}]}`
	require.NoError(t, d.Add(nil, []byte(update)))
	require.Equal(t, []string{"a", "n"}, d.Take().Changes[0].Changed)
}

func TestAColumnWithoutATypeIsLearntFromItsValues(t *testing.T) {
	for _, format := range []string{"maxwell", "debezium"} {
		d := newDecoder(t, format)
		var learnt []sources.Kind
		for _, value := range []string{"1", "null", "2", `"x y"`, "3"} {
			require.NoError(t, d.Add(nil, []byte(rows[format]("", value))))
			for _, info := range d.Take().Seen {
				for _, c := range info.Fields {
					learnt = append(learnt, c.Kind)
				}
			}
		}
		require.Equal(t, []sources.Kind{sources.Integer, sources.Text}, learnt, format)
	}
}
