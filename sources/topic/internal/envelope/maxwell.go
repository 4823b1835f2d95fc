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
	maxwellMembers = []string{"type", "database", "table", "ts", "data", "old", "sql", "primary_key_columns"}
	maxwellDDL     = map[string]sources.GapKind{
		"table-create": "", "table-alter": sources.GapAlter, "table-drop": sources.GapTruncate,
		"database-create": "", "database-alter": "", "database-drop": sources.GapTruncate,
	}
	// Maxwell has base64 only for bytes, which seldom look like a word.
	maxwellWord = regexp.MustCompile(`^([A-Z]?[a-z0-9]*|[A-Z0-9]*)$`)
)

func (d *Decoder) maxwell(key, value string) error {
	var found [8]gjson.Result
	members(gjson.Parse(value), maxwellMembers, found[:])
	op := strings.TrimPrefix(found[0].Str, "bootstrap-")
	name := sources.Table{DB: found[1].Str, Name: found[2].Str}
	stamp := found[3].Int()
	data, old := found[4], found[5]
	if op == "delete" && !data.IsObject() { // as TiCDC imitates it
		data = old
	}
	switch kind, isDDL := maxwellDDL[op]; {
	case isDDL:
		d.redefine(found[6].Str, name, kind, time.UnixMilli(stamp))
		return nil
	case op == "start", op == "complete", op == "heartbeat":
		return nil
	case op != "insert" && op != "update" && op != "delete", !data.IsObject(), name.DB == "", name.Name == "":
		return d.errNoEvent()
	}
	t := d.table(name.DB, name.Name)
	if t == nil {
		return nil
	}
	if !t.described {
		d.describe(t, "", maxwellPrimary(found[7], key), map[string]*column{})
	}
	d.add(d.overlaid(t, op, data, old, (*Decoder).maxwellValue), time.Unix(stamp, 0))
	return nil
}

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
