package envelope

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/charmap"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// A canalMessage is a flat one, as Canal and TiCDC write it.
type canalMessage struct {
	kind, sql string
	isDDL     bool
	table     sources.Table
	at        time.Time
	// data has the rows, and old what differed in each before an update. Types and primary describe the table.
	data, old, types, primary gjson.Result
}

func readCanalMessage(record string) (m canalMessage) {
	var millis int64
	eachMember(gjson.Parse(record), func(name string, value gjson.Result) {
		switch name {
		case "type":
			m.kind = value.Str
		case "sql":
			m.sql = value.Str
		case "isDdl":
			m.isDDL = value.Bool()
		case "database":
			m.table.DB = value.Str
		case "table":
			m.table.Name = value.Str
		case "es":
			millis = value.Int()
		case "data":
			m.data = value
		case "old":
			m.old = value
		case "mysqlType":
			m.types = value
		case "pkNames":
			m.primary = value
		}
	})
	m.at = time.UnixMilli(millis)
	return m
}

var (
	// INIT is the first load of Alibaba's DTS.
	canalWrites = map[string]string{"INSERT": "insert", "INIT": "insert", "UPDATE": "update", "DELETE": "delete"}
	canalDDL    = map[string]sources.GapKind{
		"CREATE": "", "CINDEX": "", "DINDEX": "", "ALTER": sources.GapAlter, "RENAME": sources.GapRename, "ERASE": sources.GapTruncate, "TRUNCATE": sources.GapTruncate,
	}
)

// canal reads one of Canal's flat messages: rows, DDL, or something that changes neither.
func (d *Decoder) canal(_, value string) error {
	m := readCanalMessage(value)
	op, isWrite := canalWrites[m.kind]
	gap, isDDL := canalDDL[m.kind]
	switch {
	case isWrite && m.data.IsArray():
		return d.canalRows(op, &m)
	case isDDL, isWrite && m.sql != "", m.kind == "QUERY" && m.isDDL:
		d.redefine(m.sql, m.table, gap, m.at)
	case m.kind == "QUERY":
		// Besides DROP DATABASE, these are transaction control and the SQL of rows that follow.
		for _, g := range d.statement(cmp.Or(m.sql, "DO 0"), m.table.DB, m.at) {
			if g.Kind != sources.GapStatement && g.Table != (sources.Table{}) {
				d.gap(g)
			}
		}
	case m.kind == "GTID", m.kind == "XACOMMIT", m.kind == "XAROLLBACK", m.kind == "MHEARTBEAT", m.kind == "TIDB_WATERMARK":
	default:
		return d.errNoEvent()
	}
	return nil
}

// canalRows adds the changes of a message. The old rows of an update hold only the columns that changed.
func (d *Decoder) canalRows(op string, m *canalMessage) (err error) {
	if m.table.DB == "" || m.table.Name == "" {
		return d.errNoEvent()
	}
	t := d.table(m.table.DB, m.table.Name)
	if t == nil {
		return nil
	}
	if t.outdated(m.types.Raw) || d.history.lacks(t.Table, m.at) {
		d.describeCanal(t, m)
	}
	cellsPerRow := int64(2 + 2*len(t.Fields))
	if m.data.Get("#").Int()*cellsPerRow > maxCells {
		d.gap(sources.Gap{Kind: sources.GapIncomplete, Table: t.Table, Reason: "a record holds too many rows; lower canal.mq.canalBatchSize"})
		return nil
	}
	var olds []gjson.Result
	if op == "update" && m.old.IsArray() {
		olds = m.old.Array()
	}
	rows := 0
	m.data.ForEach(func(_, row gjson.Result) bool {
		var old gjson.Result
		if rows < len(olds) {
			old = olds[rows]
		}
		rows++
		if !row.IsObject() {
			err = d.errNoEvent()
			return false
		}
		d.add(d.overlaid(t, op, row, old, (*Decoder).canalValue), m.at)
		return true
	})
	if len(olds) > 0 && len(olds) != rows {
		d.gap(sources.Gap{Kind: sources.GapIncomplete, Table: t.Table, Reason: "the old rows of a record do not pair with its new ones"})
	}
	return err
}

// describeCanal takes a table's columns from the types that a message lists.
func (d *Decoder) describeCanal(t *table, m *canalMessage) {
	columns := map[string]*column{}
	def := &ddl.Table{Primary: primaryOf(texts(m.primary))}
	gjson.Parse(strings.Clone(m.types.Raw)).ForEach(func(name, typ gjson.Result) bool {
		if c, known := ddl.Declare(name.Str, typ.Str); known {
			c.NotNull = ddl.Has(def.Primary, c.Name)
			columns[name.Str] = &column{sql: c}
			def.Columns = append(def.Columns, c)
		}
		return len(columns) < maxColumns
	})
	if t.outdated(m.types.Raw) {
		d.describe(t, m.types.Raw, def.Primary, columns)
	}
	if d.history.lacks(t.Table, m.at) {
		d.history.sight(t.Table, def, m.at)
	}
}

// canalValue converts a cell. Canal decodes all text with one character set, and puts U+FFFD for the bytes that do not fit it.
func (d *Decoder) canalValue(c *column, at cell) sources.Value {
	v := d.canalString(c, at)
	if isSpoilt(v) {
		return sqlvalue.Unknown("Canal could not decode its text; give the column the character set of canal.instance.connectionCharset")
	}
	return v
}

func isSpoilt(v sources.Value) bool {
	lostCharacter := v.Kind == sources.Text && strings.Contains(v.Text, replacement)
	return lostCharacter || slices.ContainsFunc(v.Items, isSpoilt)
}

// replacement stands for a character that was lost.
const replacement = "\uFFFD"

// canalString converts a string, which is how Canal sends every type.
func (d *Decoder) canalString(c *column, at cell) sources.Value {
	s := scalar(at.Result)
	switch kind := ddl.KindOf(c.sql.Type); {
	case at.Type == gjson.Null:
		return null
	case len(at.path) > 0:
		return inJSON(s, at.path)
	case c.sql.HasLabels():
		n, err := strconv.ParseUint(s, 10, 64)
		if err != nil { // some versions send the label
			return text(s)
		}
		if label, known := sqlvalue.Label(c.sql.Args, c.sql.Type == "set", n); known {
			return text(label)
		}
		return sqlvalue.Unknown("the record has the number of its label, and not the labels; give its type under the source's columns")
	case kind == sources.Binary: // one character for each byte
		data, err := charmap.ISO8859_1.NewEncoder().Bytes([]byte(s))
		if err != nil {
			return misfit
		}
		return bytesOf(c.sql, data)
	case kind == sources.Instant:
		return instant(s, c.sql.Size(), d.opts.Location, d.opts.Location)
	}
	return printed(c.sql, s)
}
