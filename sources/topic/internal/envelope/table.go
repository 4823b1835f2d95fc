package envelope

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// No database has more columns in a table, or in a key.
const (
	maxColumns    = 4096
	maxKeyColumns = 32
)

func primaryOf(names []string) []string {
	if len(names) > maxKeyColumns {
		return nil
	}
	return names
}

// A table is how to read the rows of one.
type table struct {
	sources.Watch
	paths [][]string
	// signature is the part of a record from which columns were made.
	signature string
	described bool
	// columns are by their names as the records spell them.
	columns  map[string]*column
	declared []ddl.Column
	// primary is nil if no record has named it.
	primary []string
	// whole says that PostgreSQL has been seen to log all of an old row.
	whole bool
	// loading says that its topic began with a snapshot, which has not ended.
	loading bool

	// before and after are room for the cells of a row.
	before, after []cell
}

// A column is what is known of the type of one.
type column struct {
	// sql has no Type if that is not known.
	sql ddl.Column
	connectField
	shown evidence
	// learnt is the kind that its values have had, if it has no type: an integer, or else any text.
	learnt sources.Kind
}

// A cell is the JSON of one field's column.
type cell struct {
	gjson.Result
	// name is the column's, and path leads from it to the field.
	name string
	path []string
}

// table returns nil for one that is not watched.
func (d *Decoder) table(db, name string) *table {
	t, known := d.tables[sources.Table{DB: db, Name: name}]
	if known {
		return t
	}
	if len(d.tables) >= maxTables {
		clear(d.tables)
	}
	id := sources.Table{DB: strings.Clone(db), Name: strings.Clone(name)}
	if watch, watched := d.opts.Watches.For(id); watched {
		t = &table{Watch: watch, before: make([]cell, len(watch.Fields)), after: make([]cell, len(watch.Fields))}
		for _, field := range watch.Fields {
			t.paths = append(t.paths, strings.Split(field, "."))
		}
		for _, declaration := range d.opts.Declared {
			if id.Fits(declaration.Tables) {
				t.declared = append(t.declared, declaration.Column)
			}
		}
	}
	d.tables[id] = t
	return t
}

// outdated reports whether a record with that signature needs the table described anew.
func (t *table) outdated(signature string) bool { return !t.described || t.signature != signature }

// describe gives t the columns that a record has shown, and passes on those whose kinds are known.
func (d *Decoder) describe(t *table, signature string, primary []string, columns map[string]*column) {
	t.signature = strings.Clone(signature)
	t.described = true
	t.columns = columns
	t.primary = primaryOf(primary)
	for name, c := range columns {
		t.declare(name, c)
	}
	d.batch.Seen = append(d.batch.Seen, t.info())
}

// info returns what is known of the table.
func (t *table) info() sources.TableInfo {
	info := sources.TableInfo{Table: t.Table, Unlisted: true}
	for _, c := range t.declared {
		info.Fields = append(info.Fields, c.Describe())
	}
	for name, c := range t.columns {
		if t.declaration(name) >= 0 {
			continue
		}
		if described := c.describe(name); described.Kind != sources.Unknown {
			info.Fields = append(info.Fields, described)
		}
	}
	if t.primary != nil {
		info.Keys = [][]string{t.primary}
	}
	return info
}

// declaration returns the index of a column among those of the configuration, or -1.
func (t *table) declaration(name string) int {
	return slices.IndexFunc(t.declared, func(declared ddl.Column) bool { return strings.EqualFold(declared.Name, name) })
}

// declare gives a column its type from the configuration, if it has one there.
func (t *table) declare(name string, c *column) {
	if i := t.declaration(name); i >= 0 {
		c.sql = t.declared[i]
	}
}

func (t *table) column(name string) *column {
	c := t.columns[name]
	if c == nil {
		c = &column{}
		t.declare(name, c)
		if len(t.columns) < maxColumns {
			t.columns[strings.Clone(name)] = c
		}
	}
	return c
}

// find puts those of a row's columns into cells that fields use, over what is there.
// Where two names differ only in case, the one that is spelt as the field counts.
func (t *table) find(cells []cell, row gjson.Result) {
	if !row.IsObject() || len(cells) == 0 {
		return
	}
	row.ForEach(func(key, value gjson.Result) bool {
		for i, field := range t.Fields {
			wanted, path := t.paths[i][0], t.paths[i][1:]
			if len(key.Str) == len(field) {
				wanted = field
				path = nil
			}
			hasExact := cells[i].name == wanted
			if key.Str == wanted || (!hasExact && len(key.Str) == len(wanted) && strings.EqualFold(key.Str, wanted)) {
				cells[i] = cell{value, key.Str, path}
			}
		}
		return true
	})
}

// A converter gives the value of a cell that the record has.
type converter func(d *Decoder, c *column, at cell) sources.Value

func (d *Decoder) convert(t *table, cells []cell, value converter) []sources.Value {
	row := d.rows.Row(len(cells))
	for i, at := range cells {
		if !at.Exists() {
			row[i] = sqlvalue.Unknown("the record has no such column; mend its name, or have the tool send all columns, and NULLs too")
			continue
		}
		c := t.column(at.name)
		row[i] = value(d, c, at)
		if len(at.path) == 0 && c.learn(row[i]) && len(t.columns) < maxColumns {
			d.batch.Seen = append(d.batch.Seen, t.info())
		}
	}
	return row
}

// overlaid returns a change whose record has the row, and for an update what differed before.
func (d *Decoder) overlaid(t *table, op string, row, old gjson.Result, value converter) sources.Change {
	c := sources.Change{Table: t.Table}
	clear(t.after)
	t.find(t.after, row)
	switch op {
	case "insert":
		c.After = d.convert(t, t.after, value)
	case "delete":
		c.Before = d.convert(t, t.after, value)
	default:
		copy(t.before, t.after)
		t.find(t.before, old)
		c.Before = d.convert(t, t.before, value)
		c.After = d.convert(t, t.after, value)
		if t.showsOldRow(old) {
			c.Changed = t.changed(old, row)
			break
		}
		for i, at := range t.before {
			if !ddl.Has(t.primary, at.name) {
				c.Before[i] = sqlvalue.Unknown("the record has no old value; keep binlog_row_image at FULL, and have the tool send NULLs")
			}
		}
	}
	return c
}

// showsOldRow reports whether a column that old lacks has kept its value. A minimal
// row image has only the primary key of the old row, so old then has no other column.
func (t *table) showsOldRow(old gjson.Result) (shows bool) {
	if old.IsObject() {
		old.ForEach(func(name, _ gjson.Result) bool {
			shows = !ddl.Has(t.primary, name.Str)
			return !shows
		})
	}
	return shows
}

// changed lists the columns of old that may be others in now, if that is wanted and any is.
func (t *table) changed(old, now gjson.Result) (names []string) {
	if !t.Changed || !old.IsObject() {
		return nil
	}
	after := now.Map()
	old.ForEach(func(name, value gjson.Result) bool {
		if value.Raw != after[name.Str].Raw || t.column(name.Str).mayBeNull(value) || strings.Contains(value.Str, replacement) {
			names = append(names, name.Str)
		}
		return true
	})
	return names
}
