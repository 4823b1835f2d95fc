package binlog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/invalidator/invalidator/sources"
)

const positionVersion = 1

// A point is a place between two transactions, by every name that is known.
type point struct {
	// Server owns File and Offset, which mean nothing on another.
	Server string `json:"server,omitempty"`
	File   string `json:"file,omitempty"`
	// Offset is 0 while it is not known.
	Offset uint32 `json:"offset,omitempty"`
	// GTIDs is all that the server executed up to here, if that is known.
	GTIDs *gtidSet `json:"gtids,omitempty"`
}

// reached reports whether p is known to be at or after q.
func (p point) reached(q point) bool {
	if p.GTIDs != nil && q.GTIDs != nil {
		return p.GTIDs.Contain(&q.GTIDs.MysqlGTIDSet)
	}
	return p.beyond(q)
}

// beyond is reached by file and offset alone.
func (p point) beyond(q point) bool {
	if p.Server != q.Server || p.Offset == 0 || q.Offset == 0 {
		return false
	}
	return cmp.Or(compareFiles(p.File, q.File), cmp.Compare(p.Offset, q.Offset)) >= 0
}

// compareFiles orders log names, whose numbers can outgrow their padding.
func compareFiles(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// A position is the stored form of a sources.Position.
type position struct {
	Version int `json:"v"`
	point
	// FileCreated tells File from its namesake after the log was reset.
	FileCreated uint32 `json:"file_created,omitempty"`
	// Time, if set, puts the position at the first commit after it.
	Time time.Time `json:"time,omitzero"`
	// Unsure lists the tables whose rows were read with column names that the
	// catalogue gave at a later point. DDL before that point makes them wrong.
	Unsure map[string]point `json:"unsure,omitempty"`
	// Prepared lists the watched tables that each open XA transaction wrote.
	Prepared map[string][]tableName `json:"prepared,omitempty"`
	// Ahead holds transactions that were seen, though GTIDs does not have them all
	// yet. The set is replaced, never changed.
	Ahead *gtidSet `json:"ahead,omitempty"`
	// Hidden lists the watched tables that the server left out of its log.
	Hidden []tableName `json:"hidden,omitempty"`
	// Schema names the values on the shelf that hold the tables' definitions.
	Schema []string `json:"schema,omitempty"`
	// Narrowed says that a statement was judged by the triggers, views and routines
	// of that later point. A change to them before it makes the judgement wrong.
	Narrowed *point `json:"narrowed,omitempty"`
}

// A tableName is the stored form of a sources.Table.
type tableName struct {
	DB   string `json:"db"`
	Name string `json:"name"`
}

func (p position) isZero() bool { return p.Version == 0 }

func (p position) clone() position {
	p.GTIDs = p.GTIDs.clone()
	p.Unsure = maps.Clone(p.Unsure)
	p.Prepared = maps.Clone(p.Prepared)
	return p
}

// remember adds to Ahead those of the sets that the position has not reached.
func (p *position) remember(sets ...*gtidSet) {
	for _, seen := range sets {
		if p.GTIDs != nil && !p.GTIDs.holds(seen) {
			p.Ahead = p.Ahead.union(seen)
		}
	}
}

func (p position) String() string {
	switch {
	case !p.Time.IsZero():
		return p.Time.UTC().Format(time.RFC3339Nano)
	case p.GTIDs != nil && !p.GTIDs.IsEmpty():
		return p.GTIDs.String()
	default:
		return fmt.Sprintf("%s:%d", p.File, max(p.Offset, firstOffset))
	}
}

func (p position) encode() (sources.Position, error) {
	state, err := json.Marshal(p)
	return sources.Position{Text: p.String(), State: state}, err
}

func decodePosition(from sources.Position) (position, error) {
	var p position
	if from.IsZero() {
		return p, nil
	}
	if err := json.Unmarshal(from.State, &p); err != nil {
		return p, fmt.Errorf("read binlog position: %w", err)
	}
	if p.Version != positionVersion || p.File == "" && p.GTIDs == nil {
		return p, fmt.Errorf("%q is not a binlog position of version %d; set one with `invalidator checkpoint set`", from.Text, positionVersion)
	}
	return p, nil
}

// Reached implements sources.Source.
func (s *Source) Reached(a, b sources.Position) bool {
	p, errA := decodePosition(a)
	q, errB := decodePosition(b)
	if errA != nil || errB != nil {
		return false
	}
	// A position by time lies somewhere after its point.
	return q.Time.IsZero() && p.reached(q.point)
}
