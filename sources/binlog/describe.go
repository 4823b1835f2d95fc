package binlog

import (
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// describe fills l.columns from the table map and, for what that lacks, from the history.
func (s *session) describe(l *layout, m *replication.TableMapEvent) error {
	plain, compressed := withPlainTypes(m)
	l.columns = make([]column, len(m.ColumnType))
	for i := range l.columns {
		var known bool
		l.columns[i], known = newColumn(plain.ColumnType[i], plain.ColumnMeta[i])
		if !known {
			l.unfit = fmt.Sprintf("column %d has type %d, which is not known", i+1, m.ColumnType[i])
			return nil
		}
		l.columns[i].compressed = compressed != nil && compressed[i]
	}
	named := len(m.ColumnName) == len(l.columns)
	if err := s.look(l.table, m.TableID, !named || s.server.mariaDB()); err != nil {
		return err
	}
	if err := s.takeFromMap(l, plain, named); err != nil {
		return err
	}
	if !named {
		s.takeFromHistory(l)
	}
	if l.unfit == "" && s.server.mariaDB() {
		s.refineForMariaDB(l)
	}
	return nil
}

// look sights a table that is new to the history or, if reading it depends on its
// definition, one that the server has opened anew: it may have been changed outside the log.
func (s *session) look(t sources.Table, id uint64, depends bool) error {
	h := s.history
	if _, exists := h.sure[t]; !exists {
		h.sure[t], h.unsaved, h.graph = nil, true, nil
	}
	reopened := h.ids[t] != id
	h.ids[t] = id
	if h.pending[t] != nil || !reopened || h.sure[t] != nil && !depends {
		return nil
	}
	return h.sight(s.ctx, []sources.Table{t})
}

func (s *session) takeFromMap(l *layout, m *replication.TableMapEvent, named bool) error {
	// The library does not know that the list of collations has a place for a VECTOR.
	counted := *m
	counted.ColumnType = slices.Clone(m.ColumnType)
	for i, typ := range counted.ColumnType {
		if typ == mysql.MYSQL_TYPE_VECTOR {
			counted.ColumnType[i] = mysql.MYSQL_TYPE_BLOB
		}
	}
	unsigned := m.UnsignedMap()
	collations := counted.CollationMap()
	labelCollations := m.EnumSetCollationMap()
	enums := m.EnumStrValueMap()
	sets := m.SetStrValueMap()
	for i := range l.columns {
		c := &l.columns[i]
		if named {
			c.name = string(m.ColumnName[i])
		}
		c.unsigned = unsigned[i]
		c.charset = s.charsets.byCollation(max(collations[i], labelCollations[i]))
		for _, stored := range slices.Concat(enums[i], sets[i]) {
			label, err := c.charset.decode(s.ctx, nil, []byte(stored))
			if err != nil {
				return err
			}
			c.labels = append(c.labels, string(label))
		}
	}
	return nil
}

// takeFromHistory names the columns. The table map overrules a definition that does not fit it.
func (s *session) takeFromHistory(l *layout) {
	h := s.history
	def, sighted := h.sure[l.table], h.sighted(l.table)
	if !s.fits(l, def) || s.fits(l, sighted) && lacksCharsets(l, def) {
		if def != nil {
			h.sure[l.table], h.unsaved, h.graph = nil, true, nil
		}
		def = sighted
	}
	switch {
	case def == nil:
		l.unfit = "the log has no column names, and the table is gone or may not be read; " + adviceMetadata
		return
	case !s.fits(l, def):
		l.unfit = "the logged columns are not those that the table has now; " + adviceMetadata
		return
	case def == sighted, sighted != nil && !def.ReadsAs(sighted):
		l.doubt = h.pending[l.table]
	}
	for i, d := range def.Columns {
		c := &l.columns[i]
		c.name, c.unsigned = d.Name, d.Unsigned
		switch {
		case d.HasLabels():
			c.labels = d.Args
			// The catalogue prints ? for a character of four bytes.
			c.doubtfulLabels = slices.Contains([]string{"", "utf8mb4", "utf16", "utf16le", "utf32", "gb18030"}, d.Charset)
		case c.charset != nil:
		case d.IsText():
			c.charset = s.charsets.named(d.Charset)
		default:
			c.charset = s.charsets.named("binary")
		}
	}
}

// lacksCharsets reports whether some text has a default that neither def nor the map names.
func lacksCharsets(l *layout, def *ddl.Table) bool {
	for i, d := range def.Columns {
		if d.IsText() && !d.HasLabels() && d.Charset == "" && l.columns[i].charset == nil {
			return true
		}
	}
	return false
}

// fits reports whether the logged columns can be those of def.
func (s *session) fits(l *layout, def *ddl.Table) bool {
	if def == nil || len(l.columns) < len(def.Columns) {
		return false
	}
	hidden := l.columns[len(def.Columns):]
	if s.server.mariaDB() {
		hidden = withoutHidden(hidden, def)
	}
	return len(hidden) == 0 && slices.EqualFunc(l.columns[:len(def.Columns)], def.Columns, func(c column, d ddl.Column) bool {
		logged, known := loggedTypes[d.Type]
		return !known || slices.Contains(logged, c.typ)
	})
}
