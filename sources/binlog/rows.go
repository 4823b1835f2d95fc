package binlog

import (
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/cascade"
	"github.com/invalidator/invalidator/sources/binlog/internal/dump"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/row"
)

// Flags of a rows event, under which no foreign key has changed rows unlogged.
const noForeignKeyChecks, loggedCascades = 1 << 1, 1 << 4

func (s *session) rows(rows *replication.RowsEvent, whole dump.Event) error {
	s.tx.progress.events++
	// An early XA transaction may be committed within the range.
	if s.tx.xa == nil && (s.tx.early || s.resent()) {
		return nil
	}
	t, err := s.tables.get(s.ctx, rows.Table)
	if err != nil || t.layout == nil {
		return err
	}
	e := row.Event{RowsEvent: rows, Op: rows.Type(), Partial: whole.Header.EventType == replication.PARTIAL_UPDATE_ROWS_EVENT}
	if e.Partial {
		e.Op = replication.EnumRowsEventTypeUpdate
	}
	cascades := rows.Flags&(noForeignKeyChecks|loggedCascades) == 0
	recorded := s.cascades.Records(t.name, s.tx.forCascades())
	stepped := len(t.linked) > 0 && (recorded || e.Op != replication.EnumRowsEventTypeInsert)
	if len(t.views) == 0 && !recorded && (!stepped || !cascades) {
		return nil
	}
	if t.layout.Unfit != "" {
		s.unread(t.name, e.Op, t.layout.Unfit)
		return nil
	}
	if t.doubt != nil && !s.at.Reached(*t.doubt) {
		if s.at.Unsure == nil {
			s.at.Unsure = map[string]position.Point{}
		}
		s.at.Unsure[position.TableKey(t.name)] = *t.doubt
	}
	steps, err := s.readRows(t, e, whole, stepped)
	if err == nil && len(steps) > 0 {
		err = s.follow(steps, cascades)
	}
	if s.tx.xa != nil {
		s.capXA()
	}
	return err
}

// readRows adds the changes of an event to the transaction. If stepped, it also returns those that matter to cascades.
func (s *session) readRows(t *table, e row.Event, whole dump.Event, stepped bool) (steps []cascade.Step, err error) {
	body, malformed := whole.Body()
	for malformed == nil && len(body) > 0 {
		var r row.Row
		r, body, malformed = t.layout.Cut(e, body, t.changed || stepped)
		if r.Before == nil && r.After == nil {
			continue
		}
		if len(t.views) > 0 {
			if err := s.tables.changes(s.ctx, s.target(), t, r); err != nil {
				return nil, err
			}
		}
		if stepped && (r.Changed == nil || t.layout.Touches(r, t.linked)) {
			step, err := s.tables.step(s.ctx, t, r)
			if err != nil {
				return nil, err
			}
			steps = append(steps, step)
		}
	}
	if malformed != nil {
		s.unread(t.name, e.Op, "a row cannot be read: "+malformed.Error())
	}
	return steps, nil
}

// follow adds the rows that foreign keys changed with those of one event.
func (s *session) follow(steps []cascade.Step, cascades bool) error {
	for result := range s.cascades.Follow(s.ctx, steps, s.tx.forCascades(), cascades) {
		out := s.target()
		out.changes = append(out.changes, result.Changes...)
		out.steps = append(out.steps, result.Held...)
		out.bytes += result.Bytes
		s.raise(result.Gaps)
		if s.out.full() {
			s.tx.progress.events-- // this one is not done
			err := s.flush()
			s.tx.progress.events++
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// unread raises the gaps for rows that cannot be read.
func (s *session) unread(t sources.Table, op replication.EnumRowsEventType, reason string) {
	s.lose(sources.Gap{Kind: sources.GapIncomplete, Table: t, Reason: reason})
	g := s.history.Graph()
	for _, e := range g.From[t] {
		if op != replication.EnumRowsEventTypeInsert && e.Action(op == replication.EnumRowsEventTypeDelete, e.Refers) != "" {
			s.lose(g.CascadeGaps(e.Child, "a write to "+t.String()+" may have cascaded, and "+reason)...)
		}
	}
}
