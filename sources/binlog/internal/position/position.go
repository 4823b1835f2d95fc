// Package position names places in a binary log, and stores them. It does no I/O.
package position

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// Version is that of the stored form.
const Version = 1

// FirstOffset is where the first event of a log file starts.
const FirstOffset = 4

// A Point is a place between two transactions, by every name that is known.
type Point struct {
	// Server owns File and Offset, which mean nothing on another.
	Server string `json:"server,omitempty"`
	File   string `json:"file,omitempty"`
	// Offset is 0 while it is not known.
	Offset uint32 `json:"offset,omitempty"`
	// GTIDs is all that the server executed up to here, if that is known.
	GTIDs *GTIDSet `json:"gtids,omitempty"`
}

// Reached reports whether p is known to be at or after q.
func (p Point) Reached(q Point) bool {
	if p.GTIDs != nil && q.GTIDs != nil {
		return p.GTIDs.Contain(&q.GTIDs.MysqlGTIDSet)
	}
	return p.Beyond(q)
}

// Beyond reports whether p is at or after q by their files and offsets alone.
func (p Point) Beyond(q Point) bool {
	if p.Server != q.Server || p.Offset == 0 || q.Offset == 0 {
		return false
	}
	return cmp.Or(CompareFiles(p.File, q.File), cmp.Compare(p.Offset, q.Offset)) >= 0
}

// CompareFiles orders log names, whose numbers can outgrow their padding.
func CompareFiles(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// A Position is the stored form of a sources.Position.
type Position struct {
	Version int `json:"v"`
	Point
	// Host tells apart the servers of MariaDB, which may share their id.
	Host string `json:"host,omitempty"`
	// FileCreated tells File from its namesake after the log was reset.
	FileCreated uint32 `json:"file_created,omitempty"`
	// Time, if set, puts the position at the first commit after it.
	Time time.Time `json:"time,omitzero"`
	// Unsure lists the tables whose rows were read with column names that the
	// catalogue gave at a later point. DDL before that point makes them wrong.
	Unsure map[string]Point `json:"unsure,omitempty"`
	// Prepared lists the watched tables that each open XA transaction wrote.
	Prepared map[string][]ddl.Name `json:"prepared,omitempty"`
	// Ahead holds transactions that were seen, though GTIDs does not have them all
	// yet. The set is replaced, never changed.
	Ahead *GTIDSet `json:"ahead,omitempty"`
	// Hidden lists the watched tables that the server left out of its log.
	Hidden []ddl.Name `json:"hidden,omitempty"`
	// Upstream holds, by channel, the ids of the servers that this one replicates. The map is replaced, never changed.
	Upstream map[string]string `json:"upstream,omitempty"`
	// Schema names the values in the schema store that hold the tables' definitions.
	Schema []string `json:"schema,omitempty"`
	// Narrowed says that a statement was judged by the triggers, views and routines
	// of that later point. A change to them before it makes the judgement wrong.
	Narrowed *Point `json:"narrowed,omitempty"`
}

// IsZero reports whether p names no place.
func (p Position) IsZero() bool { return p.Version == 0 }

// Copy returns a position that does not move with p.
func (p Position) Copy() Position {
	p.GTIDs = p.GTIDs.Copy()
	p.Unsure = maps.Clone(p.Unsure)
	p.Prepared = maps.Clone(p.Prepared)
	return p
}

// Remember adds to Ahead those of the sets that the position has not reached.
func (p *Position) Remember(sets ...*GTIDSet) {
	for _, seen := range sets {
		if p.GTIDs != nil && !p.GTIDs.Holds(seen) {
			p.Ahead = p.Ahead.Union(seen)
		}
	}
}

func (p Position) String() string {
	switch {
	case !p.Time.IsZero():
		return p.Time.UTC().Format(time.RFC3339Nano)
	case p.GTIDs != nil && !p.GTIDs.IsEmpty():
		return p.GTIDs.String()
	default:
		return fmt.Sprintf("%s:%d", p.File, max(p.Offset, FirstOffset))
	}
}

// Encode returns p as the users of a source see it.
func (p Position) Encode() (sources.Position, error) {
	state, err := json.Marshal(p)
	return sources.Position{Text: p.String(), State: state}, err
}

// Decode reverses Encode.
func Decode(from sources.Position) (Position, error) {
	var p Position
	if from.IsZero() {
		return p, nil
	}
	if err := json.Unmarshal(from.State, &p); err != nil {
		return p, fmt.Errorf("read binlog position: %w", err)
	}
	hasPlace := p.File != "" || p.GTIDs != nil
	if p.Version != Version || !hasPlace {
		return p, fmt.Errorf("%q is not a binlog position of version %d; set one with `invalidator checkpoint set`", from.Text, Version)
	}
	return p, nil
}

// TableKey names a table in Position.Unsure. No identifier can hold a NUL.
func TableKey(t sources.Table) string { return t.DB + "\x00" + t.Name }

// TableOf reverses TableKey.
func TableOf(key string) sources.Table {
	db, name, _ := strings.Cut(key, "\x00")
	return sources.Table{DB: db, Name: name}
}
