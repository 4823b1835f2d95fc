package position

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/google/uuid"
)

// A GTID names one transaction. Its number is 0 if GTIDs are off.
type GTID struct {
	Server uuid.UUID
	Tag    mysql.Tag
	Number int64
}

// A GTIDSet is a set of transactions.
type GTIDSet struct{ mysql.MysqlGTIDSet }

// NewGTIDSet returns an empty set.
func NewGTIDSet() *GTIDSet { return &GTIDSet{mysql.NewMysqlGTIDSet()} }

// ParseGTIDs reads a set as the server prints it.
func ParseGTIDs(text string) (*GTIDSet, error) {
	s := NewGTIDSet()
	return s, s.Update(text)
}

// MarshalText implements encoding.TextMarshaler.
func (s *GTIDSet) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *GTIDSet) UnmarshalText(text []byte) error {
	s.MysqlGTIDSet = mysql.NewMysqlGTIDSet()
	return s.Update(string(text))
}

// Copy returns a set that shares nothing with s, or nil if s is.
func (s *GTIDSet) Copy() *GTIDSet {
	if s == nil {
		return nil
	}
	return &GTIDSet{*s.Clone().(*mysql.MysqlGTIDSet)}
}

// Add adds a transaction, unless GTIDs are off.
func (s *GTIDSet) Add(id GTID) {
	if id.Number == 0 {
		return
	}
	// Nearly every transaction extends the last run; the library would sort.
	if runs := s.MysqlGTIDSet[id.Server][id.Tag]; len(runs) > 0 && runs[len(runs)-1].Stop == id.Number {
		runs[len(runs)-1].Stop++
		return
	}
	s.AddGTIDWithTag(id.Server, id.Tag, id.Number)
}

// Has reports whether s contains id. A nil set is empty.
func (s *GTIDSet) Has(id GTID) bool {
	return s != nil && slices.ContainsFunc(s.MysqlGTIDSet[id.Server][id.Tag], func(run mysql.Interval) bool {
		return run.Start <= id.Number && id.Number < run.Stop
	})
}

// Holds reports whether s contains other. A nil set is empty.
func (s *GTIDSet) Holds(other *GTIDSet) bool {
	if other == nil || other.IsEmpty() {
		return true
	}
	return s != nil && s.Contain(&other.MysqlGTIDSet)
}

// Union returns a new set. Either may be nil.
func (s *GTIDSet) Union(other *GTIDSet) *GTIDSet {
	both := NewGTIDSet()
	for _, set := range []*GTIDSet{s, other} {
		if set != nil {
			_ = both.Update(set.String()) // the library reads what it prints
		}
	}
	return both
}
