package cascade

import (
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/row"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
)

// A journal holds what has been written to one table since before the snapshots in use.
type journal struct {
	columns, primary []string
	// opened is the generation in which it began: only later snapshots go with it.
	opened int
	// whole says that the table was empty then, so it needs no snapshot.
	whole   bool
	entries []entry

	// The indexes are built when a cascade asks, and cover the first entries.
	last    map[string]int // the last sure entry of each row
	lastFor int
	byEdge  map[*schema.Edge]*index
}

// An entry is a version of a row, or with no row its end.
type entry struct {
	id  string // of the primary key
	row *sources.Known
	// sure says that it happened, so that earlier versions are over. Others only may have.
	sure       bool
	generation int
}

// An index has the places of a journal's first entries, by the values with which they refer to a parent.
type index struct {
	entries map[string][]int
	covers  int
}

// needs reports whether j, which may be nil, must have a transaction. It need not have a
// backlog which every snapshot will show, for as long as there is nothing to supersede.
func (tr *Tracker) needs(j *journal, tx Transaction) bool {
	if j == nil {
		return false
	}
	if j.whole || len(j.entries) > 0 || tx.Prepared {
		return true
	}
	s := &tr.snapshots
	allSnapshotsShowIt := !s.current.alive() && s.next != nil && s.next.rows.Sees().Has(tx.ID)
	return !allSnapshotsShowIt
}

// record notes a step, and reports whether a journal needed it. One that is not sure only
// adds to the rows that a cascade may find.
func (tr *Tracker) record(st Step, tx Transaction, sure bool) bool {
	j := tr.journals[st.Table]
	if !tr.needs(j, tx) {
		return false
	}
	sure = sure && !tx.Prepared // which may yet be rolled back, or be committed generations later
	old, now := j.id(st.Before), j.id(st.After)
	cannotEndOldRow := st.Before != nil && old == ""
	if !sure || cannotEndOldRow {
		tr.approximate()
	}
	if sure && old != "" && old != now {
		tr.add(j, entry{id: old, sure: true})
	}
	if st.After != nil {
		tr.add(j, entry{id: now, row: st.After, sure: sure && now != ""})
	}
	return true
}

func (tr *Tracker) add(j *journal, e entry) {
	e.generation = tr.snapshots.generation
	j.entries = append(j.entries, e)
	tr.memory.Add(e.size())
	if tr.memory.Short() { // they start again, with a new snapshot
		tr.Forget(sources.Table{})
	}
}

// id is empty if the row cannot be told from others.
func (j *journal) id(row *sources.Known) string {
	if row == nil || len(j.primary) == 0 {
		return ""
	}
	if values := pick(row, j.primary); exact(values) {
		return identify(values)
	}
	return ""
}

// supersedes reports whether the row with an id has surely changed after entry i.
func (j *journal) supersedes(id string, i int) bool {
	if j.last == nil {
		j.last = map[string]int{}
	}
	for ; j.lastFor < len(j.entries); j.lastFor++ {
		if e := j.entries[j.lastFor]; e.sure {
			j.last[e.id] = j.lastFor
		}
	}
	last, found := j.last[id]
	return found && last > i
}

// trim drops the entries from before a generation, and returns their size.
func (j *journal) trim(generation int) (bytes int) {
	n := 0
	for ; n < len(j.entries) && j.entries[n].generation < generation; n++ {
		bytes += j.entries[n].size()
	}
	j.entries = slices.Clone(j.entries[n:])
	j.whole = j.whole && j.opened >= generation
	j.last = nil
	j.lastFor = 0
	j.byEdge = nil
	return bytes
}

func (e entry) size() int { return ChangeBytes + len(e.id) + Size(e.row) }

// ChangeBytes is roughly what a change takes in memory, without its values.
const ChangeBytes = 128

// Size is roughly what some values take in memory.
func Size(known *sources.Known) (bytes int) {
	if known != nil {
		for _, v := range known.Values {
			bytes += row.ValueBytes*(1+len(v.Items)) + len(v.Text)
		}
	}
	return bytes
}

// exact reports whether values are spelt alike by the log and by a query.
func exact(values []sources.Value) bool {
	return !slices.ContainsFunc(values, func(v sources.Value) bool {
		return v.Kind == sources.Unknown || v.Kind == sources.Float || v.Kind == sources.Document
	})
}

// identify returns a text that only the same values have.
func identify(values []sources.Value) string {
	var id strings.Builder
	for _, v := range values {
		switch v.Kind {
		case sources.Null:
			id.WriteString("null;")
		case sources.Instant:
			id.WriteString(strconv.FormatInt(v.UnixMicro, 10) + ";")
		case sources.List:
			id.WriteString("[" + identify(v.Items) + "]")
		default:
			id.WriteString(strconv.Itoa(len(v.Text)) + ":" + v.Text)
		}
	}
	return id.String()
}
