package envelope

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/sources"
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
	debeziumSource  = []string{"connector", "db", "schema", "table", "collection", "ts_ms", "snapshot"}
)

func (d *Decoder) debezium(key, value string) error {
	var found [7]gjson.Result
	record := gjson.Parse(value)
	members(record, debeziumMembers, found[:])
	if found[1].Exists() && !found[2].Exists() {
		record = found[1]
		members(record, debeziumMembers[2:], found[2:])
	}
	var source [7]gjson.Result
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
	d.noteSnapshot(source[6].Str, e.table)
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

// noteSnapshot raises a gap at each end of a snapshot. Debezium takes one when it has lost its position in the
// log, and never sends what was deleted meanwhile. One with which a topic begins is the connector's first start.
func (d *Decoder) noteSnapshot(mark string, name sources.Table) {
	end, ofOne := strings.CutSuffix(mark, "_in_data_collection")
	if end != "first" && end != "last" {
		return
	}
	gap := sources.Gap{Kind: sources.GapHistory, Reason: "Debezium has taken a snapshot, which does not show the rows that were deleted before it"}
	opens := d.opensTopic != nil && d.opensTopic()
	spared := opens
	t := d.table(name.DB, name.Name)
	if t != nil {
		spared = opens || t.loading && end == "last"
		t.loading = opens && end == "first"
	}
	switch {
	case spared:
	case !ofOne && (t != nil || end == "first"):
		d.gap(gap)
	case t != nil:
		gap.Table = t.Table
		d.gap(gap)
	}
}

// debeziumOther reads what is no change of a row.
func (d *Decoder) debeziumOther(record gjson.Result, e *debeziumEvent) error {
	names := namesIn(record)
	status := record.Get("status").Str
	switch {
	case record.Type == gjson.Null, slices.Equal(names, []string{"ts_ms"}): // a tombstone, a heartbeat
		return nil
	case (status == "BEGIN" || status == "END") && slices.Contains(names, "event_count"):
		return nil
	case !slices.Contains(names, "ddl") && !slices.Contains(names, "tableChanges"):
		return d.errNoEvent()
	}
	sql := record.Get("ddl").Str
	snapshot := record.Get("source.snapshot").String()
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

func (e *debeziumEvent) isMySQL() bool {
	return e.connector == "mysql" || e.connector == "mariadb" || e.connector == tiCDC
}

const tiCDC = "TiCDC"

func (d *Decoder) rowChange(t *table, e *debeziumEvent, key string) sources.Change {
	if t.outdated(e.schema.Raw) {
		d.describe(t, e.schema.Raw, namesIn(parseKey(key)), e.columns())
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
		for i, at := range t.before {
			if e.connector == "sqlserver" && isUnavailable(at.Raw) && t.after[i].Exists() { // it is large, and did not change
				t.before[i] = t.after[i]
			}
		}
		c.Before = d.oldRow(t, e, key, value)
	}
	if e.op != "d" {
		for i, at := range t.after {
			if isUnavailable(at.Raw) && t.before[i].Exists() && c.Before[i].Kind != sources.Unknown { // likewise
				t.after[i] = t.before[i]
			}
		}
		c.After = d.convert(t, t.after, value)
	}
	if e.op == "u" && (t.whole || e.connector != postgreSQL) {
		c.Changed = t.changed(e.before, e.after)
	}
	return c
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
