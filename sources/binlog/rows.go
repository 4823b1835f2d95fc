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
const (
	noForeignKeyChecks = 1 << 1
	loggedCascades     = 1 << 4
)

// rowEvents reads the events that hold rows. It adds their changes, and those that foreign keys made with them.
type rowEvents struct {
	*cursor
	tables  *tables
	xa      xaTransactions
	emitter *emitter
}

// handle adds the changes of one rows event, unless they were emitted already or no rule needs them.
func (re *rowEvents) handle(rows *replication.RowsEvent, whole dump.Event) error {
	re.tx.progress.events++
	// An early XA transaction may be committed within the range.
	if re.tx.xa == nil && (re.tx.early || re.wasEmitted()) {
		return nil
	}
	t, err := re.tables.get(re.ctx, rows.Table)
	if err != nil || t.layout == nil {
		return err
	}
	e := row.Event{RowsEvent: rows, Op: rows.Type(), Partial: whole.Header.EventType == replication.PARTIAL_UPDATE_ROWS_EVENT}
	if e.Partial {
		e.Op = replication.EnumRowsEventTypeUpdate
	}
	isInsert := e.Op == replication.EnumRowsEventTypeInsert
	mayCascade := rows.Flags&(noForeignKeyChecks|loggedCascades) == 0
	journaled := re.cascades.Records(t.name, re.tx.forCascades())
	needsSteps := len(t.linked) > 0 && (journaled || !isInsert)
	needed := len(t.views) > 0 || journaled || (needsSteps && mayCascade)
	if !needed {
		return nil
	}
	if t.layout.Unfit != "" {
		re.unread(t.name, e.Op, t.layout.Unfit)
		return nil
	}
	re.noteDoubt(t)
	steps, err := re.read(t, e, whole, needsSteps)
	if err == nil && len(steps) > 0 {
		err = re.followCascades(steps, mayCascade)
	}
	if re.tx.xa != nil {
		re.xa.limit()
	}
	return err
}

// noteDoubt has the position remember that rows of t were read by names that are yet to be confirmed.
func (re *rowEvents) noteDoubt(t *table) {
	if t.doubt == nil || re.at.Reached(*t.doubt) {
		return
	}
	if re.at.Unsure == nil {
		re.at.Unsure = map[string]position.Point{}
	}
	re.at.Unsure[position.TableKey(t.name)] = *t.doubt
}

// read adds the changes of an event to the transaction. With needsSteps, it also returns those that matter to cascades.
func (re *rowEvents) read(t *table, e row.Event, whole dump.Event, needsSteps bool) (steps []cascade.Step, err error) {
	body, malformed := whole.Body()
	r := &row.Row{}
	for malformed == nil && len(body) > 0 {
		body, malformed = t.layout.Cut(r, e, body, t.changed || needsSteps)
		if r.Before == nil && r.After == nil {
			continue
		}
		if len(t.views) > 0 {
			if err := re.tables.changes(re.ctx, re.target(), t, r); err != nil {
				return nil, err
			}
		}
		if needsSteps && (r.Changed == nil || t.layout.Touches(r, t.linked)) {
			step, err := re.tables.step(re.ctx, t, r)
			if err != nil {
				return nil, err
			}
			steps = append(steps, step)
		}
	}
	if malformed != nil {
		re.unread(t.name, e.Op, "a row cannot be read: "+malformed.Error())
	}
	return steps, nil
}

// followCascades adds the rows that foreign keys changed with those of one event.
func (re *rowEvents) followCascades(steps []cascade.Step, mayCascade bool) error {
	for result := range re.cascades.Follow(re.ctx, steps, re.tx.forCascades(), mayCascade) {
		out := re.target()
		out.Changes = append(out.Changes, result.Changes...)
		out.steps = append(out.steps, result.Held...)
		out.Bytes += result.Bytes
		re.raise(result.Gaps)
		if !re.out.Full() {
			continue
		}
		re.tx.progress.events-- // this one is not done
		err := re.emitter.flush()
		re.tx.progress.events++
		if err != nil {
			return err
		}
	}
	return nil
}

// unread raises the gaps for rows that cannot be read, and for the tables to which they may have cascaded.
func (re *rowEvents) unread(t sources.Table, op replication.EnumRowsEventType, reason string) {
	re.lose(sources.Gap{Kind: sources.GapIncomplete, Table: t, Reason: reason})
	if op == replication.EnumRowsEventTypeInsert {
		return
	}
	isDelete := op == replication.EnumRowsEventTypeDelete
	graph := re.history.Graph()
	for _, edge := range graph.From[t] {
		if edge.Action(isDelete, edge.Refers) != "" {
			re.lose(graph.CascadeGaps(edge.Child, "a write to "+t.String()+" may have cascaded, and "+reason)...)
		}
	}
}
