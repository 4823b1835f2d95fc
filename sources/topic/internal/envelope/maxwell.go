package envelope

import (
	"regexp"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

var (
	maxwellDDL = map[string]sources.GapKind{
		"table-create": "", "table-alter": sources.GapAlter, "table-drop": sources.GapTruncate,
		"database-create": "", "database-alter": "", "database-drop": sources.GapTruncate,
	}
	// Maxwell has base64 only for bytes, which seldom look like a word.
	maxwellWord = regexp.MustCompile(`^([A-Z]?[a-z0-9]*|[A-Z0-9]*)$`)
)

// A maxwellMessage is one record of Maxwell's.
type maxwellMessage struct {
	op, sql string
	table   sources.Table
	// stamp counts milliseconds for DDL, and seconds for a row.
	stamp int64
	// data is the row, old what differed in it before an update, and primary the names of its key.
	data, old, primary gjson.Result
}

func readMaxwellMessage(record string) (m maxwellMessage) {
	eachMember(gjson.Parse(record), func(name string, value gjson.Result) {
		switch name {
		case "type":
			m.op = strings.TrimPrefix(value.Str, "bootstrap-")
		case "sql":
			m.sql = value.Str
		case "database":
			m.table.DB = value.Str
		case "table":
			m.table.Name = value.Str
		case "ts":
			m.stamp = value.Int()
		case "data":
			m.data = value
		case "old":
			m.old = value
		case "primary_key_columns":
			m.primary = value
		}
	})
	if m.op == "delete" && !m.data.IsObject() { // as TiCDC imitates it
		m.data = m.old
	}
	return m
}

// maxwell decodes one record of Maxwell's.
func (d *Decoder) maxwell(key, value string) error {
	m := readMaxwellMessage(value)
	gap, isDDL := maxwellDDL[m.op]
	isWrite := m.op == "insert" || m.op == "update" || m.op == "delete"
	switch {
	case isDDL:
		d.redefine(m.sql, m.table, gap, time.UnixMilli(m.stamp))
		return nil
	case m.op == "start", m.op == "complete", m.op == "heartbeat":
		return nil
	case !isWrite, !m.data.IsObject(), m.table.DB == "", m.table.Name == "":
		return d.errNoEvent()
	}
	t := d.table(m.table.DB, m.table.Name)
	if t == nil {
		return nil
	}
	if !t.described {
		d.describe(t, "", maxwellPrimary(m.primary, key), map[string]*column{})
	}
	d.add(d.overlaid(t, m.op, m.data, m.old, (*Decoder).maxwellValue), time.Unix(m.stamp, 0))
	return nil
}

// maxwellPrimary returns the columns of the primary key, which a record lists or its key spells as pk.NAME.
func maxwellPrimary(listed gjson.Result, key string) (names []string) {
	if listed.IsArray() {
		return texts(listed)
	}
	for _, name := range namesIn(parseKey(key)) {
		if column, ok := strings.CutPrefix(name, "pk."); ok {
			names = append(names, column)
		}
	}
	return names
}

// maxwellValue reads a cell by the SQL type of its column, if that is known.
func (d *Decoder) maxwellValue(c *column, at cell) sources.Value {
	switch kind := ddl.KindOf(c.sql.Type); {
	case at.Type == gjson.Null:
		return null
	case len(at.path) > 0 && at.Type == gjson.String && kind != sources.List: // JSON in a column of text
		return inJSON(at.Str, at.path)
	case len(at.path) > 0, kind == sources.List:
		return inJSON(at.Raw, at.path)
	case kind == sources.Unknown:
		return d.maxwellUntyped(c, at.Result)
	case at.IsArray():
		return text(strings.Join(texts(at.Result), ","))
	case kind == sources.Binary:
		return c.bytes(at.Str)
	case kind == sources.Instant:
		return instant(at.Str, c.sql.Size(), time.UTC, d.opts.Location)
	}
	return printed(c.sql, scalar(at.Result))
}

// maxwellUntyped reads a cell of a column whose type is not known, and returns each reading that it could have.
func (d *Decoder) maxwellUntyped(c *column, r gjson.Result) sources.Value {
	switch {
	case r.Type == gjson.Number && isInteger(r.Raw):
		return integer(r.Raw)
	case r.Type == gjson.Number:
		return decimal(r.Raw, 0)
	case r.IsArray(): // a SET, or JSON
		return oneOf(text(strings.Join(texts(r), ",")), inJSON(r.Raw, nil))
	case r.Type != gjson.String:
		return inJSON(r.Raw, nil)
	}
	if len(r.Str) >= len(time.DateTime) && r.Str[4] == '-' {
		// A TIMESTAMP is sent in UTC, and looks like a DATETIME.
		if v := instant(r.Str, 0, time.UTC, d.opts.Location); v.Kind == sources.Instant && v.Text != r.Str {
			return oneOf(text(r.Str), v)
		}
	}
	return c.untypedText(r.Str, maxwellWord)
}
