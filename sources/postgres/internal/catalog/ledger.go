package catalog

import (
	"maps"
	"slices"
	"sync"
)

// A Tally is what one transaction of the log has done to the number of a relation's rows.
type Tally struct {
	Relation, XID     uint32
	Inserted, Deleted int64
}

// An occupancy is what is known of whether a partition has rows.
type occupancy int

const (
	unexamined occupancy = iota
	// examining lasts while the database is asked. An insert in that time overrules the answer.
	examining
	empty
	occupied
	// shrinking follows a delete, which may have taken the last row.
	shrinking
)

// maxShrinking is how many partitions that have lost rows are examined at one reading.
const maxShrinking = 8

// A ledger compares the rows that the log has carried with those that relations have. It tells
// whether a new member came with any others, and whether a partition that is gone was empty.
// Its methods may be called concurrently.
type ledger struct {
	mu sync.Mutex
	// arrivals are by the ids of new members.
	arrivals   map[uint32][]*arrival
	partitions map[uint32]occupancy
	// truncated holds the file that each relation had when the stream raised a gap for its TRUNCATE.
	truncated map[uint32]uint32
}

// An arrival is a Census, and what the log has carried of that relation.
type arrival struct {
	*Census
	rows, deleted int64
}

func newLedger() *ledger {
	return &ledger{arrivals: map[uint32][]*arrival{}, partitions: map[uint32]occupancy{}, truncated: map[uint32]uint32{}}
}

// expect starts to count the rows of new members.
func (l *ledger) expect(found []Finding) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range found {
		if f.Arrived != nil {
			l.arrivals[f.Arrived.OID] = append(l.arrivals[f.Arrived.OID], &arrival{Census: f.Arrived})
		}
	}
}

// carried notes how many rows the log has carried into and out of some relations.
func (l *ledger) carried(tallies []Tally) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range tallies {
		for _, a := range l.arrivals[t.Relation] {
			a.deleted += t.Deleted
			if a.Snapshot.Shows(t.XID) {
				a.rows += t.Inserted - t.Deleted
			}
		}
		_, isPartition := l.partitions[t.Relation]
		switch {
		case !isPartition:
		case t.Deleted > 0:
			l.partitions[t.Relation] = shrinking
		default:
			l.partitions[t.Relation] = occupied
		}
	}
}

func (l *ledger) noteTruncated(relation, file uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.truncated[relation] = file
	if _, isPartition := l.partitions[relation]; isPartition {
		l.partitions[relation] = shrinking
	}
}

// explains reports whether the log, as far as it has been read, shows that a finding is no gap.
func (l *ledger) explains(f Finding) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case f.Rewritten != nil:
		return l.truncated[f.Rewritten.OID] == f.Rewritten.File
	case f.Arrived != nil:
		return slices.ContainsFunc(l.arrivals[f.Arrived.OID], func(a *arrival) bool {
			return a.Census == f.Arrived && a.rows == a.Rows && a.deleted >= a.Deleted
		})
	}
	return f.Left != 0 && l.partitions[f.Left] == empty
}

// forget drops what was kept for some findings.
func (l *ledger) forget(found []Finding) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range found {
		delete(l.partitions, f.Left)
		if f.Arrived == nil {
			continue
		}
		oid := f.Arrived.OID
		l.arrivals[oid] = slices.DeleteFunc(l.arrivals[oid], func(a *arrival) bool { return a.Census == f.Arrived })
		if len(l.arrivals[oid]) == 0 {
			delete(l.arrivals, oid)
		}
	}
}

// examine finds out which partitions are empty, among those that are new or have lost rows.
func (l *ledger) examine(c *Catalog, rows liveRows) {
	fresh, shrunk := l.beginExamining(c)
	for _, m := range shrunk {
		l.endExamining(m.OID, rows.isEmpty(m))
	}
	if len(fresh) == 0 {
		return
	}
	found, _ := rows.withEmptyFiles(fresh) // in doubt they are occupied
	for _, oid := range found {
		l.endExamining(oid, true)
	}
	for _, oid := range fresh {
		l.endExamining(oid, false)
	}
}

// beginExamining returns the partitions to look at for whether they hold rows: those that are new, and a few that have lost some.
func (l *ledger) beginExamining(c *Catalog) (fresh []uint32, shrunk []Member) {
	l.mu.Lock()
	defer l.mu.Unlock()
	candidates := map[uint32]Member{}
	for _, t := range c.Tables {
		for _, m := range t.Members[1:] {
			switch {
			case m.Kind != Plain:
			case m.Omission != "", m.SentAs != 0: // its inserts would not be noticed
				delete(l.partitions, m.OID)
			case l.partitions[m.OID] == unexamined:
				l.partitions[m.OID] = examining
				fresh = append(fresh, m.OID)
			case l.partitions[m.OID] == shrinking:
				candidates[m.OID] = m
			}
		}
	}
	for m := range maps.Values(candidates) { // in a random order, so that busy ones cannot crowd out the others
		if len(shrunk) == maxShrinking {
			break
		}
		l.partitions[m.OID] = examining
		shrunk = append(shrunk, m)
	}
	return fresh, shrunk
}

func (l *ledger) endExamining(oid uint32, isEmpty bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.partitions[oid] != examining:
	case isEmpty:
		l.partitions[oid] = empty
	default:
		l.partitions[oid] = occupied
	}
}
