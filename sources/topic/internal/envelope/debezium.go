package envelope

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// A debeziumEvent is one from Kafka Connect's JSON converter, with or without its schema.
type debeziumEvent struct {
	op, connector                 string
	table                         sources.Table
	at                            time.Time
	schema, before, after, update gjson.Result
}

var (
	debeziumMembers = []string{"schema", "payload", "op", "source", "before", "after", "updateDescription"}
	debeziumSource  = []string{"connector", "db", "schema", "table", "collection", "ts_ms"}
)

func (d *Decoder) debezium(key, value string) error {
	var found [7]gjson.Result
	record := gjson.Parse(value)
	members(record, debeziumMembers, found[:])
	if found[1].Exists() && !found[2].Exists() {
		record = found[1]
		members(record, debeziumMembers[2:], found[2:])
	}
	var source [6]gjson.Result
	members(found[3], debeziumSource, source[:])
	e := &debeziumEvent{
		op: found[2].Str, connector: source[0].Str, at: time.UnixMilli(source[5].Int()),
		table:  sources.Table{DB: cmp.Or(source[2].Str, source[1].Str), Name: cmp.Or(source[3].Str, source[4].Str)},
		schema: found[0], before: found[4], after: found[5], update: found[6],
	}
	switch {
	case e.op == "":
		return d.debeziumOther(record, e)
	case e.op == "m": // a message in PostgreSQL's log
		return nil
	case len(e.op) > 1, strings.Trim(e.op, "crudt") != "", e.table.DB == "", e.table.Name == "":
		return d.errNoEvent()
	}
	switch t := d.table(e.table.DB, e.table.Name); {
	case t == nil:
	case e.op == "t":
		d.gap(sources.Gap{Kind: sources.GapTruncate, Table: t.Table, Reason: "TRUNCATE"})
	case source[4].Exists():
		d.add(d.documentChange(t, e, key), e.at)
	default:
		d.add(d.rowChange(t, e, key), e.at)
	}
	return nil
}

// debeziumOther reads what is no change of a row.
func (d *Decoder) debeziumOther(record gjson.Result, e *debeziumEvent) error {
	names, status := namesIn(record), record.Get("status").Str
	switch {
	case record.Type == gjson.Null, slices.Equal(names, []string{"ts_ms"}): // a tombstone, a heartbeat
		return nil
	case (status == "BEGIN" || status == "END") && slices.Contains(names, "event_count"):
		return nil
	case !slices.Contains(names, "ddl") && !slices.Contains(names, "tableChanges"):
		return d.errNoEvent()
	}
	sql, snapshot := record.Get("ddl").Str, record.Get("source.snapshot").String()
	var kind sources.GapKind
	if e.isMySQL() {
		e.table.DB = cmp.Or(record.Get("databaseName").Str, e.table.DB)
	} else {
		sql = ""
		kind = map[string]sources.GapKind{"ALTER": sources.GapAlter, "DROP": sources.GapTruncate}[record.Get("tableChanges.0.type").Str]
	}
	switch {
	case snapshot == "" || snapshot == "false":
		d.redefine(sql, e.table, kind, e.at)
	case strings.HasPrefix(sql, "CREATE TABLE"): // a snapshot also makes up DROPs, which never ran
		d.statement(sql, e.table.DB, e.at)
	}
	return nil
}

func (e *debeziumEvent) isMySQL() bool { return e.connector == "mysql" || e.connector == "mariadb" }

func (d *Decoder) rowChange(t *table, e *debeziumEvent, key string) sources.Change {
	if t.outdated(e.schema.Raw) {
		d.describe(t, e.schema.Raw, namesIn(parseKey(key)), connectColumns(e.schema.Raw))
	}
	value := (*Decoder).connectValue
	if e.isMySQL() {
		value = (*Decoder).connectValueOfMySQL
	}
	c := sources.Change{Table: t.Table}
	clear(t.before)
	clear(t.after)
	if e.op != "d" {
		t.find(t.after, e.after)
	}
	if e.op == "u" || e.op == "d" {
		t.find(t.before, e.before)
		c.Before = d.oldRow(t, e, key, value)
	}
	if e.op != "d" {
		for i, at := range t.after {
			if isUnavailable(at.Str) && t.before[i].Exists() { // it is large, and did not change
				t.after[i] = t.before[i]
			}
		}
		c.After = d.convert(t, t.after, value)
	}
	if e.op == "u" {
		c.Changed = t.changed(e.before, e.after)
	}
	return c
}

// oldRow knows only the primary key where the record has no more. A change of that comes as a delete and an insert.
func (d *Decoder) oldRow(t *table, e *debeziumEvent, key string, value converter) []sources.Value {
	if e.before.IsObject() && (e.connector != "postgresql" || !t.isHollow(e.before, key)) {
		return d.convert(t, t.before, value)
	}
	primary := parseKey(key)
	if !primary.IsObject() && e.before.IsObject() {
		primary = gjson.Parse("{" + firstMember(e.before) + "}")
	}
	clear(t.before)
	t.find(t.before, primary)
	row := d.convert(t, t.before, value)
	for i, at := range t.before {
		if !at.Exists() {
			row[i] = sqlvalue.Unknown("the record has no old row; on PostgreSQL, run ALTER TABLE … REPLICA IDENTITY FULL")
		}
	}
	return row
}

// isHollow reports whether a row has nothing but a primary key. Debezium fills the
// other columns with NULL, or with a default or zero where they cannot be NULL.
func (t *table) isHollow(row gjson.Result, key string) bool {
	primary, names := namesIn(parseKey(key)), namesIn(row)
	if primary == nil {
		primary = names[:min(len(names), 1)]
	}
	hollow := len(names) > len(primary)
	row.ForEach(func(name, value gjson.Result) bool {
		hollow = hollow && (slices.Contains(primary, name.Str) || slices.Contains(fillers, value.Raw) || value.Raw == t.column(name.Str).fallback)
		return hollow
	})
	return hollow
}

var fillers = []string{`null`, `0`, `0.0`, `false`, `""`, `"0"`, `"AA=="`, `"{}"`, `[]`, `"1970-01-01T00:00:00Z"`, `"1970-01-01T00:00:00.000000Z"`, `"00000000-0000-0000-0000-000000000000"`}

func firstMember(object gjson.Result) (member string) {
	object.ForEach(func(name, value gjson.Result) bool {
		member = name.Raw + ":" + value.Raw
		return false
	})
	return member
}

// parseKey returns the key of a record without its schema, or nothing if it is no JSON.
func parseKey(key string) gjson.Result {
	if validate(key) != nil {
		return gjson.Result{}
	}
	parsed := gjson.Parse(key)
	if payload := parsed.Get("payload"); payload.IsObject() && parsed.Get("schema").Exists() {
		return payload
	}
	return parsed
}

func namesIn(object gjson.Result) (names []string) {
	if object.IsObject() {
		object.ForEach(func(name, _ gjson.Result) bool {
			names = append(names, strings.Clone(name.Str))
			return true
		})
	}
	return names
}
