package deadletter

import (
	"crypto/rand"
	"encoding/json"
	"slices"

	"github.com/invalidator/invalidator/internal/queue/wire"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
)

// The cap on one cache's letters of one type. Past it, deletes are no longer listed, and records become gaps.
const (
	maxDeletes   = 100_000
	maxBytes     = 8 << 20
	maxRevisions = 2000
	// maxRecordBytes keeps a revision within what Kafka takes; a longer record is not ours.
	maxRecordBytes = 512 << 10
)

// A Draft is one occurrence, for the Writer.
type Draft struct {
	Subject
	Reason  string
	Deletes []sinks.Delete
	// Missed holds the Deletes, unless no key of theirs can be stale.
	Missed Missed
	Record []byte
	// Scope and Position are those of a gap.
	Scope    keymap.Scope
	Position string
}

// drafts are merged by their subject.
type drafts map[Subject]*merged

type merged struct {
	Summary
	// The deletes are those of Add's callers, and are dropped past the cap.
	deletes [][]sinks.Delete
	records [][]byte
	bytes   int
	dropped bool
	missed  Missed
	scopes  scopes
}

func (d drafts) add(s Summary) *merged {
	s.ID = s.id()
	if d[s.Subject] == nil {
		d[s.Subject] = &merged{missed: Missed{}}
	}
	d[s.Subject].merge(s)
	return d[s.Subject]
}

// take adds what a draft holds.
func (m *merged) take(d Draft) {
	if d.Type == Gap {
		m.scopes.add(newScope(d.Scope))
		return
	}
	m.missed.add(d.Missed)
	m.deletes = append(m.deletes, d.Deletes)
	for _, each := range d.Deletes {
		m.bytes += len(each.Key) + len(each.Field)
	}
	if d.Type == Record {
		m.records = append(m.records, d.Record)
		m.bytes += len(d.Record)
	}
	m.dropped = m.dropped || (usage{}).plus(m.Count, m.bytes, len(m.records)).exceeded()
	if m.dropped {
		m.deletes = nil
		m.records = nil
	}
}

// unlisted returns the summary under which m's deletes are counted past the cap. All the failed deletes of a node have one.
func (m *merged) unlisted() Summary {
	s := m.Summary
	if s.Type == Failed {
		s.Rule = ""
	}
	return s
}

// A quota is the letters that share a cap.
type quota struct {
	cache string
	of    Type
}

func (s Subject) quota() quota { return quota{s.Cache, s.Type} }

// usage is how much of a cap has been used.
type usage struct{ deletes, bytes, revisions int }

func (u usage) plus(deletes, bytes, revisions int) usage {
	return usage{u.deletes + deletes, u.bytes + bytes, u.revisions + max(revisions, 1)}
}

func (u usage) exceeded() bool {
	return u.deletes > maxDeletes || u.bytes > maxBytes || u.revisions > maxRevisions
}

func usageOf(open []*Letter) map[quota]usage {
	used := map[quota]usage{}
	for _, l := range open {
		u := used[l.quota()]
		u.deletes += l.Count
		for _, value := range l.values {
			u = u.plus(0, len(value), 1)
		}
		used[l.quota()] = u
	}
	return used
}

// encodeContents adds to values the revisions that list m's deletes and records.
func (m *merged) encodeContents(values map[string][]byte) {
	lists := wire.Split(slices.Concat(m.deletes...), func(groups []wire.Group) any {
		r := revision{Version: version, Summary: m.Summary, Deletes: groups}
		r.Count = 0
		for _, g := range groups {
			r.Count += len(g.Keys)
		}
		return r
	})
	for _, value := range lists {
		values[m.newKey()] = value
	}
	for _, record := range m.records {
		r := revision{Version: version, Summary: m.Summary, Record: record[:min(len(record), maxRecordBytes)]}
		r.Count = 1
		values[m.newKey()], _ = json.Marshal(r) // cannot fail
	}
}

// encodeTally adds to values the one revision of a gap, or of deletes that are not listed.
func (m *merged) encodeTally(values map[string][]byte) {
	r := revision{Version: version, Summary: m.Summary, Scopes: m.scopes.list(), Missed: m.missed, Unlisted: m.Type != Gap}
	values[m.newKey()], _ = json.Marshal(r) // cannot fail
}

func (m *merged) newKey() string { return m.ID + "." + rand.Text()[:12] }
