package binlog

import (
	"bytes"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/sources"
)

// Rough sizes in memory, for the limits on batches and XA transactions.
const changeBytes, valueBytes = 104, 56

func (s *session) rows(e *replication.RowsEvent, typ replication.EventType) error {
	body := s.link.body(e)
	s.tx.progress.events++
	// An early XA transaction may be committed within the range.
	if s.tx.xa == nil && (s.tx.early || s.resent()) {
		return nil
	}
	l, err := s.layout(e.Table)
	if err != nil {
		return err
	}
	op := e.Type()
	if typ == replication.PARTIAL_UPDATE_ROWS_EVENT {
		op = replication.EnumRowsEventTypeUpdate
	}
	if op == replication.EnumRowsEventTypeDelete {
		s.cascade(l, l.onDelete)
	}
	if !l.watched && (op != replication.EnumRowsEventTypeUpdate || len(l.onUpdate) == 0) {
		return nil
	}
	if l.unfit != "" {
		s.unread(l, op, l.unfit)
		return nil
	}
	if l.namedAt != nil && !s.at.reached(*l.namedAt) {
		if s.at.Unsure == nil {
			s.at.Unsure = map[string]point{}
		}
		s.at.Unsure[tableKey(l.table)] = *l.namedAt
	}

	switch typ {
	case replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1, replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1,
		replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1:
		body, err = mysql.DecompressMariadbData(body)
	}
	for err == nil && len(body) > 0 {
		size := len(body)
		body, err = cut(l.before, l.columns, e.ColumnBitmap1, body, false)
		if err == nil && op == replication.EnumRowsEventTypeUpdate {
			body, err = cut(l.after, l.columns, e.ColumnBitmap2, body, typ == replication.PARTIAL_UPDATE_ROWS_EVENT)
		}
		if err == nil && len(body) == size {
			err = errShortRow
		}
		if err == nil {
			if err := s.change(l, op); err != nil {
				return err
			}
		}
	}
	if err != nil {
		s.unread(l, op, "a rows event cannot be decoded: "+err.Error())
	}
	if s.tx.xa != nil {
		s.capXA()
	}
	return nil
}

// unread raises the gaps for rows that cannot be read.
func (s *session) unread(l *layout, op replication.EnumRowsEventType, reason string) {
	s.gap(sources.GapIncomplete, l.table, reason)
	if op == replication.EnumRowsEventTypeUpdate {
		for _, tables := range l.onUpdate {
			s.cascade(l, tables)
		}
	}
}

func (s *session) cascade(l *layout, into []sources.Table) {
	for _, t := range into {
		s.gap(sources.GapCascade, t, "a write to "+l.table.String()+" cascades through a foreign key, which is not logged")
	}
}

// change converts the row that was just cut into l's cells.
func (s *session) change(l *layout, op replication.EnumRowsEventType) (err error) {
	change := sources.Change{Table: l.table}
	if op == replication.EnumRowsEventTypeUpdate {
		change.Changed = s.compare(l)
	}
	if !l.watched {
		return nil
	}
	out := s.target()
	switch op {
	case replication.EnumRowsEventTypeInsert:
		change.After, err = s.row(out, l, l.before)
	case replication.EnumRowsEventTypeDelete:
		change.Before, err = s.row(out, l, l.before)
	default:
		change.Before, err = s.row(out, l, l.before)
		if err == nil {
			change.After, err = s.row(out, l, l.after)
		}
	}
	out.changes = append(out.changes, change)
	out.bytes += changeBytes
	return err
}

// compare completes the after image of an update, raises its cascades, and
// returns the changed columns if they are wanted.
func (s *session) compare(l *layout) (changed []string) {
	if l.changed {
		changed = []string{}
	}
	for i, after := range l.after {
		before := l.before[i]
		switch {
		case after.state == absent, after.state == patched && len(after.data) == 0:
			l.after[i] = before
		case !l.changed && len(l.onUpdate) == 0:
		case after.state != before.state || !bytes.Equal(after.data, before.data):
			s.cascade(l, l.onUpdate[i])
			if l.changed {
				changed = append(changed, l.columns[i].name)
			}
		}
	}
	return changed
}

func (s *session) row(out *chunk, l *layout, cells []cell) ([]sources.Value, error) {
	row := out.row(len(l.fields))
	for i, f := range l.fields {
		v := &row[i]
		if f.column < 0 {
			*v = unknown("the table has no column " + f.name)
			continue
		}
		switch c := cells[f.column]; c.state {
		case absent:
			*v = unknown("the row image lacks it; keep binlog_row_image at FULL in every session")
		case patched:
			*v = unknown("only the edits to the JSON were logged; turn off binlog_row_value_options, or key on a generated column")
		case null:
			*v = sources.Value{Kind: sources.Null}
		case whole:
			var err error
			*v, err = s.value(&l.columns[f.column], c.data)
			if err != nil {
				return nil, err
			}
			out.bytes += len(v.Text)
			*v = follow(*v, f.path)
		}
		out.bytes += valueBytes * (1 + len(v.Items))
	}
	return row, nil
}

func unknown(why string) sources.Value { return sources.Value{Kind: sources.Unknown, Text: why} }
