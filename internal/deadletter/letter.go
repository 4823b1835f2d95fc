// Package deadletter keeps the dead letters: deletes that were given up, gaps, and
// records that could not be read.
//
// A letter is stored as revisions that are never changed. Whoever resolves it
// removes only the revisions that they read beforehand, so workers and commands
// need no lock, and nothing recorded meanwhile is lost.
package deadletter

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/queue/wire"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// version 2 adds the templates and the occurrences of gaps, and deletes that are not listed.
const version = 2

// A Type says what a letter holds, and so how it is resolved.
type Type string

// The types of letter.
const (
	Gap     Type = "gap"     // by a purge
	Failed  Type = "failed"  // by deleting again, as soon as its node answers
	Refused Type = "refused" // by deleting again, when an operator says so
	Record  Type = "record"  // by reading it again, as after an upgrade
	Damaged Type = "damaged" // the letter itself cannot be read
)

// A Subject is what repeats are merged by.
type Subject struct {
	Type  Type            `json:"type"`
	Kind  sources.GapKind `json:"kind,omitempty"`
	Cache string          `json:"cache"`
	Rule  string          `json:"rule,omitempty"`
	Node  string          `json:"node,omitempty"`
}

// A Summary is all of a letter that holds no row values.
type Summary struct {
	// ID depends only on the Subject.
	ID string `json:"id"`
	Subject
	// Reason is that of the latest occurrence, and Position the last one before it in its log.
	Reason   string `json:"reason"`
	Position string `json:"position,omitempty"`
	// Count is the number of deletes, or of occurrences of a gap or a record.
	Count int       `json:"count"`
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
	// Harmless says that the cache cannot hold any of the keys that it refused, so none of them is stale.
	Harmless bool `json:"harmless,omitempty"`
}

// Missed says, by partition, which records of the log hold some deletes.
type Missed map[int]Span

// A Span is the offsets from one up to, not including, another.
type Span struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// add makes m hold what another does, too.
func (m Missed) add(other Missed) {
	for partition, span := range other {
		if own, ok := m[partition]; ok {
			span = Span{min(span.From, own.From), max(span.To, own.To)}
		}
		m[partition] = span
	}
}

// A Letter is all that is open about one Subject.
type Letter struct {
	Summary
	// Revisions are its keys in the store.
	Revisions []string
	values    [][]byte
	// unstored are the occurrences of a gap that has no revision yet.
	unstored []scope
}

// A revision is the stored form.
type revision struct {
	Version int `json:"v"`
	Summary
	Deletes []wire.Group `json:"deletes,omitempty"`
	Record  []byte       `json:"record,omitempty"`
	// Scopes are the occurrences of a gap.
	Scopes []scope `json:"scopes,omitempty"`
	// Unlisted says that it only counts deletes, which came past the cap. Those that may have left keys stale lie in Missed.
	Unlisted bool   `json:"unlisted,omitempty"`
	Missed   Missed `json:"missed,omitempty"`
}

func (s Subject) id() string {
	return fmt.Sprintf("%.5x", sha256.Sum256(fmt.Appendf(nil, "%q", []string{string(s.Type), string(s.Kind), s.Cache, s.Rule, s.Node})))
}

func (s *Summary) merge(other Summary) {
	if s.ID == "" {
		*s = other
		return
	}
	if other.First.Before(s.First) {
		s.First = other.First
	}
	if !other.Last.Before(s.Last) {
		s.Last = other.Last
		s.Reason = other.Reason
		s.Position = other.Position
	}
	s.Count += other.Count
	s.Harmless = s.Harmless && other.Harmless
}

func summarise(key string, value []byte) Summary {
	var r revision
	err := json.Unmarshal(value, &r)
	if err == nil {
		_, err = wire.Unpack(r.Deletes)
	}
	if err != nil || r.Version < 1 || r.Version > version || !strings.HasPrefix(key, r.ID+".") {
		return Summary{ID: key, Subject: Subject{Type: Damaged}, Count: 1, Reason: "the dead letter is damaged, or from a later version"}
	}
	return r.Summary
}

// Contents returns the deletes of l, each for l's node, or its unreadable records.
func (l *Letter) Contents() (deletes []sinks.Delete, records [][]byte) {
	for _, value := range l.values {
		var r revision
		_ = json.Unmarshal(value, &r) // List has read it before
		more, _ := wire.Unpack(r.Deletes)
		deletes = append(deletes, more...)
		if l.Type == Record {
			records = append(records, r.Record)
		}
	}
	for i := range deletes {
		deletes[i].Node = l.Node
	}
	return deletes, records
}

// tallies yields, by their keys, the revisions that list no delete or record. Each is replaced when its letter grows.
func (l *Letter) tallies() iter.Seq2[string, revision] {
	return func(yield func(string, revision) bool) {
		for i, value := range l.values {
			if l.Type != Gap && !bytes.Contains(value, []byte(`"unlisted"`)) { // which spares the long lists their decoding
				continue
			}
			var r revision
			_ = json.Unmarshal(value, &r) // List has read it before
			if (l.Type == Gap || r.Unlisted) && !yield(l.Revisions[i], r) {
				return
			}
		}
	}
}

// Missed returns the records that hold those of l's deletes which it does not list, and which may have left keys stale.
func (l *Letter) Missed() Missed {
	missed := Missed{}
	for _, r := range l.tallies() {
		missed.add(r.Missed)
	}
	return missed
}
