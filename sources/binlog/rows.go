package binlog

import (
	"bytes"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/internal/text/docpath"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// Rough sizes in memory, for the limits on batches and XA transactions.
const changeBytes, valueBytes = 128, 56

// Flags of a rows event, under which no foreign key has changed rows unlogged.
const noForeignKeyChecks, loggedCascades = 1 << 1, 1 << 4

func (s *session) rows(e *replication.RowsEvent, whole event) error {
	typ := whole.Header.EventType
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
	cascades := e.Flags&(noForeignKeyChecks|loggedCascades) == 0
	l.journalled = s.needs(s.past.journals[l.table])
	if len(l.views) == 0 && !l.journalled && (len(l.linked) == 0 || !cascades || op == replication.EnumRowsEventTypeInsert) {
		return nil
	}
	if l.unfit != "" {
		s.unread(l, op, l.unfit)
		return nil
	}
	if l.doubt != nil && !s.at.reached(l.doubt.at) {
		if s.at.Unsure == nil {
			s.at.Unsure = map[string]point{}
		}
		s.at.Unsure[tableKey(l.table)] = l.doubt.at
	}

	body, err := whole.body()
	s.steps = s.steps[:0]
	for err == nil && len(body) > 0 {
		body, err = l.cutRow(e, body, op, typ == replication.PARTIAL_UPDATE_ROWS_EVENT)
		if err == nil {
			if err := s.change(l, op); err != nil {
				return err
			}
		}
	}
	if err != nil {
		s.unread(l, op, "a row cannot be read: "+err.Error())
	}
	if len(s.steps) > 0 {
		if err := s.followSteps(s.steps, cascades); err != nil {
			return err
		}
	}
	if s.tx.xa != nil {
		s.capXA()
	}
	return nil
}

// cutRow cuts the images of one row into l's cells.
func (l *layout) cutRow(e *replication.RowsEvent, body []byte, op replication.EnumRowsEventType, partial bool) (rest []byte, err error) {
	rest, err = cut(l.before, l.columns, e.ColumnBitmap1, body, false)
	if err == nil && op == replication.EnumRowsEventTypeUpdate {
		rest, err = cut(l.after, l.columns, e.ColumnBitmap2, rest, partial)
	}
	if err == nil && len(rest) == len(body) {
		err = errShortRow
	}
	return rest, err
}

// unread raises the gaps for rows that cannot be read.
func (s *session) unread(l *layout, op replication.EnumRowsEventType, reason string) {
	s.gap(sources.GapIncomplete, l.table, reason)
	s.past.forget(l.table)
	for _, e := range s.currentGraph().from[l.table] {
		if op != replication.EnumRowsEventTypeInsert && e.action(op == replication.EnumRowsEventTypeDelete, e.Refers) != "" {
			s.cascadeGap(e.child, "a write to "+l.table.String()+" may have cascaded, and "+reason)
		}
	}
}

// change converts the row that was just cut into l's cells.
func (s *session) change(l *layout, op replication.EnumRowsEventType) error {
	var before, after []cell
	var changed []string
	switch {
	case l.isHistory(l.before): // which no ordinary query sees
		return nil
	case op == replication.EnumRowsEventTypeInsert:
		after = l.before
	case op == replication.EnumRowsEventTypeDelete, l.isHistory(l.after):
		before = l.before
	default:
		before, after, changed = l.before, l.after, l.compare()
	}
	for _, v := range l.views {
		out := s.target()
		change := sources.Change{Table: v.table, Linked: v.linked}
		var err error
		change.Before, change.After, err = s.images(out, l, v.fields, before, after)
		if err != nil {
			return err
		}
		if l.changed {
			change.Changed = changed
		}
		out.changes = append(out.changes, change)
		out.bytes += changeBytes
	}
	return s.addStep(l, before, after, changed)
}

// addStep keeps what cascades need of a row.
func (s *session) addStep(l *layout, before, after []cell, changed []string) error {
	touched := func(f field) bool { return f.column >= 0 && slices.Contains(changed, l.columns[f.column].name) }
	if len(l.linked) == 0 || before == nil && !l.journalled || changed != nil && !slices.ContainsFunc(l.linked, touched) {
		return nil
	}
	old, now, err := s.images(&chunk{}, l, l.linked, before, after)
	st := step{table: l.table, changed: changed}
	if old != nil {
		st.before = &sources.Known{Columns: l.linkedNames, Values: old}
	}
	if now != nil {
		st.after = &sources.Known{Columns: l.linkedNames, Values: now}
	}
	s.steps = append(s.steps, st)
	return err
}

// compare completes the after image of an update, and returns the changed columns if they are wanted.
func (l *layout) compare() (changed []string) {
	if l.changed || len(l.linked) > 0 {
		changed = []string{}
	}
	for i, after := range l.after {
		before := l.before[i]
		switch {
		case after.state == absent, after.state == patched && len(after.data) == 0:
			l.after[i] = before
		case changed != nil && (after.state != before.state || !bytes.Equal(after.data, before.data)):
			changed = append(changed, l.columns[i].name)
		}
	}
	return changed
}

func (s *session) images(out *chunk, l *layout, fields []field, before, after []cell) (old, now []sources.Value, err error) {
	if before != nil {
		old, err = s.row(out, l, fields, before)
	}
	if after != nil && err == nil {
		now, err = s.row(out, l, fields, after)
	}
	return old, now, err
}

func (s *session) row(out *chunk, l *layout, fields []field, cells []cell) ([]sources.Value, error) {
	row := out.row(len(fields))
	for i, f := range fields {
		v := &row[i]
		if f.column < 0 {
			*v = sqlvalue.Unknown("the table has no column " + f.name)
			continue
		}
		switch c := cells[f.column]; {
		case c.state == absent:
			*v = sqlvalue.Unknown("the row image lacks it; keep binlog_row_image at FULL in every session")
		case c.state == patched:
			*v = sqlvalue.Unknown("only the edits to the JSON were logged; turn off binlog_row_value_options, or key on a generated column")
		case c.state == null:
			*v = sources.Value{Kind: sources.Null}
		case l.columns[f.column].typ == mysql.MYSQL_TYPE_JSON && len(c.data) > 0:
			*v = docpath.Resolve(binaryNode{c.data[0], c.data[1:]}, f.path)
			out.bytes += len(c.data)
		default:
			var err error
			*v, err = s.value(&l.columns[f.column], c.data)
			if err != nil {
				return nil, err
			}
			out.bytes += len(v.Text)
			*v = sqlvalue.Follow(*v, f.path)
		}
		out.bytes += valueBytes * (1 + len(v.Items))
	}
	return row, nil
}
