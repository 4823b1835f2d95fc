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
	// op is c, r, u, d or t, for create, read in a snapshot, update, delete and truncate.
	op string
	// payload is the event without its schema.
	schema, payload       gjson.Result
	before, after, update gjson.Result

	// These come from its member source.
	connector, snapshot string
	table               sources.Table
	isCollection        bool
	at                  time.Time
}

// readDebeziumEvent takes a record apart, with or without the wrapper that holds its schema.
func readDebeziumEvent(record string) *debeziumEvent {
	e := &debeziumEvent{payload: gjson.Parse(record)}
	var wrapped, op, source gjson.Result
	readMember := func(name string, value gjson.Result) {
		switch name {
		case "op":
			op = value
		case "source":
			source = value
		case "before":
			e.before = value
		case "after":
			e.after = value
		case "updateDescription":
			e.update = value
		}
	}
	eachMember(e.payload, func(name string, value gjson.Result) {
		switch name {
		case "schema":
			e.schema = value
		case "payload":
			wrapped = value
		default:
			readMember(name, value)
		}
	})
	if wrapped.Exists() && !op.Exists() {
		e.payload = wrapped
		eachMember(wrapped, readMember)
	}
	e.op = op.Str
	e.readSource(source)
	return e
}

func (e *debeziumEvent) readSource(source gjson.Result) {
	var database, schema, table, collection string
	var millis int64
	eachMember(source, func(name string, value gjson.Result) {
		switch name {
		case "connector":
			e.connector = value.Str
		case "snapshot":
			e.snapshot = value.Str
		case "db":
			database = value.Str
		case "schema":
			schema = value.Str
		case "table":
			table = value.Str
		case "collection":
			collection = value.Str
			e.isCollection = true
		case "ts_ms":
			millis = value.Int()
		}
	})
	e.table = sources.Table{DB: cmp.Or(schema, database), Name: cmp.Or(table, collection)}
	e.at = time.UnixMilli(millis)
}

// debezium reads one record, and adds its change or its gap. A table that is not watched adds nothing.
func (d *Decoder) debezium(key, value string) error {
	e := readDebeziumEvent(value)
	switch e.op {
	case "":
		return d.debeziumOther(e.payload, e)
	case "m": // a message in PostgreSQL's log
		return nil
	case "c", "r", "u", "d", "t":
	default:
		return d.errNoEvent()
	}
	if e.table.DB == "" || e.table.Name == "" {
		return d.errNoEvent()
	}
	d.noteSnapshot(e.snapshot, e.table)
	switch t := d.table(e.table.DB, e.table.Name); {
	case t == nil:
	case e.op == "t":
		d.gap(sources.Gap{Kind: sources.GapTruncate, Table: t.Table, Reason: "TRUNCATE"})
	case e.isCollection:
		d.add(d.documentChange(t, e, key), e.at)
	default:
		d.add(d.rowChange(t, e, key), e.at)
	}
	return nil
}

// noteSnapshot raises a gap at each end of a snapshot. Debezium takes one when it has lost its position in the
// log, and never sends what was deleted meanwhile. One with which a topic begins is the connector's first start.
func (d *Decoder) noteSnapshot(mark string, name sources.Table) {
	// The mark is first or last, for the whole snapshot or for one table's part of it.
	end, ofOne := strings.CutSuffix(mark, "_in_data_collection")
	if end != "first" && end != "last" {
		return
	}
	gap := sources.Gap{
		Kind:   sources.GapHistory,
		Reason: "Debezium has taken a snapshot, which does not show the rows that were deleted before it",
	}
	opens := d.opensTopic != nil && d.opensTopic()
	spared := opens
	t := d.table(name.DB, name.Name)
	if t != nil {
		endsFirstLoad := t.loading && end == "last"
		spared = opens || endsFirstLoad
		t.loading = opens && end == "first"
	}
	switch {
	case spared: // it is the connector's first start
	case !ofOne && (t != nil || end == "first"):
		d.gap(gap)
	case t != nil:
		gap.Table = t.Table
		d.gap(gap)
	}
}

// debeziumOther reads a record that is no change of a row: a tombstone, a heartbeat, the end of a transaction, or DDL.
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

// rowChange returns the old and the new row of an event. A large value that one of them lacks has not changed, and is taken from the other.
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
