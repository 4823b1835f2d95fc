package binlog

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/google/uuid"
)

// A gtid names one transaction. Its number is 0 if GTIDs are off.
type gtid struct {
	server uuid.UUID
	tag    mysql.Tag
	number int64
}

type gtidSet struct{ mysql.MysqlGTIDSet }

func newGTIDSet() *gtidSet { return &gtidSet{mysql.NewMysqlGTIDSet()} }

func parseGTIDs(text string) (*gtidSet, error) {
	s := newGTIDSet()
	return s, s.Update(text)
}

func (s *gtidSet) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

func (s *gtidSet) UnmarshalText(text []byte) error {
	s.MysqlGTIDSet = mysql.NewMysqlGTIDSet()
	return s.Update(string(text))
}

func (s *gtidSet) clone() *gtidSet {
	if s == nil {
		return nil
	}
	return &gtidSet{*s.Clone().(*mysql.MysqlGTIDSet)}
}

func (s *gtidSet) add(id gtid) {
	if id.number == 0 {
		return
	}
	// Nearly every transaction extends the last run; the library would sort.
	if runs := s.MysqlGTIDSet[id.server][id.tag]; len(runs) > 0 && runs[len(runs)-1].Stop == id.number {
		runs[len(runs)-1].Stop++
		return
	}
	s.AddGTIDWithTag(id.server, id.tag, id.number)
}

// has reports whether s contains id. A nil set is empty.
func (s *gtidSet) has(id gtid) bool {
	return s != nil && slices.ContainsFunc(s.MysqlGTIDSet[id.server][id.tag], func(run mysql.Interval) bool {
		return run.Start <= id.number && id.number < run.Stop
	})
}

// holds reports whether s contains other. A nil set is empty.
func (s *gtidSet) holds(other *gtidSet) bool {
	return other == nil || other.IsEmpty() || s != nil && s.Contain(&other.MysqlGTIDSet)
}

// union returns a new set. Either may be nil.
func (s *gtidSet) union(other *gtidSet) *gtidSet {
	both := newGTIDSet()
	for _, set := range []*gtidSet{s, other} {
		if set != nil {
			_ = both.Update(set.String()) // the library reads what it prints
		}
	}
	return both
}
