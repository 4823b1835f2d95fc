package deadletter

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// Past these many, a gap forgets first the values of its scopes, and then their tables.
const (
	maxScopes     = 1000
	maxScopeBytes = 200 << 10
)

// An Occurrence is the latest time that a gap arose with one scope.
type Occurrence struct {
	keymap.Scope
	// ID is new each time, and stays the same when the letter is written anew for another scope.
	ID string
}

// A scope is the stored form of an Occurrence.
type scope struct {
	Occurrence string  `json:"occurrence,omitempty"`
	Template   string  `json:"template,omitempty"`
	DB         string  `json:"db,omitempty"`
	Table      string  `json:"table,omitempty"`
	Values     []value `json:"values,omitempty"`
}

type value struct {
	Column  string       `json:"column"`
	Kind    sources.Kind `json:"kind"`
	Subtype byte         `json:"subtype,omitempty"`
	Text    []byte       `json:"text,omitempty"`
	Micros  int64        `json:"micros,omitempty"`
}

func newOccurrenceID() string { return rand.Text()[:12] }

// newScope returns a new occurrence of s.
func newScope(s keymap.Scope) scope {
	stored := scope{Occurrence: newOccurrenceID(), Template: s.Template, DB: s.Table.DB, Table: s.Table.Name}
	if s.Known != nil {
		for i, v := range s.Known.Values {
			stored.Values = append(stored.Values, value{s.Known.Columns[i], v.Kind, v.Subtype, []byte(v.Text), v.UnixMicro})
		}
	}
	return stored
}

func (s scope) occurrence() Occurrence {
	o := Occurrence{ID: s.Occurrence, Scope: keymap.Scope{Template: s.Template, Table: sources.Table{DB: s.DB, Name: s.Table}}}
	for _, v := range s.Values {
		o.Known = cmp.Or(o.Known, &sources.Known{})
		o.Known.Columns = append(o.Known.Columns, v.Column)
		o.Known.Values = append(o.Known.Values, sources.Value{Kind: v.Kind, Subtype: v.Subtype, Text: string(v.Text), UnixMicro: v.Micros})
	}
	return o
}

// text is the same for all the occurrences of one scope.
func (s scope) text() string {
	s.Occurrence = ""
	text, _ := json.Marshal(s) // cannot fail
	return string(text)
}

// A detail is how much a gap still remembers of its rows.
type detail int

const (
	withValues detail = iota
	withTables
	withTemplates
)

// scopes are the latest occurrences of one gap, by their text.
type scopes struct {
	each   map[string]scope
	bytes  int
	detail detail
}

// add has s take the place of any earlier occurrence of its scope.
func (ss *scopes) add(s scope) {
	if ss.detail >= withTables && s.Values != nil {
		s.Values = nil
		s.Occurrence = newOccurrenceID()
	}
	if ss.detail >= withTemplates && s.DB != "" {
		s = scope{Occurrence: newOccurrenceID(), Template: s.Template}
	}
	text := s.text()
	if ss.each == nil {
		ss.each = map[string]scope{}
	}
	if _, known := ss.each[text]; !known {
		ss.bytes += len(text)
	}
	ss.each[text] = s
	if ss.detail < withTemplates && (len(ss.each) > maxScopes || ss.bytes > maxScopeBytes) {
		ss.widen()
	}
}

func (ss *scopes) widen() {
	// A scope that was wide already must not pass for those that it now stands for, since it may have been purged before they came.
	narrower := ss.list()
	*ss = scopes{detail: ss.detail + 1}
	for _, s := range narrower {
		s.Occurrence = newOccurrenceID()
		ss.add(s)
	}
}

func (ss *scopes) addAll(list []scope) {
	for _, s := range list {
		ss.add(s)
	}
}

// after returns some earlier occurrences, with those of ss added.
func (ss *scopes) after(earlier []scope) (all scopes) {
	all.addAll(earlier)
	all.addAll(ss.list())
	return all
}

func (ss *scopes) list() (list []scope) {
	for _, text := range slices.Sorted(maps.Keys(ss.each)) {
		list = append(list, ss.each[text])
	}
	return list
}

// scopes returns those of all the revisions of l. One scope is listed twice if two workers have written the letter at once.
func (l *Letter) scopes() (all []scope) {
	for i, value := range l.values {
		var r revision
		_ = json.Unmarshal(value, &r) // List has read it before
		if len(r.Scopes) == 0 {       // version 1 lists none for all the keys of a rule
			r.Scopes = []scope{{}}
		}
		for n, s := range r.Scopes {
			s.Occurrence = cmp.Or(s.Occurrence, fmt.Sprint(l.Revisions[i], ".", n))
			all = append(all, s)
		}
	}
	return append(all, l.unstored...)
}

// Occurrences returns those of a gap. There is at least one.
func (l *Letter) Occurrences() (all []Occurrence) {
	for _, s := range l.scopes() {
		all = append(all, s.occurrence())
	}
	return all
}

// unhealed returns the latest occurrence of each of l's scopes, unless that has healed. If it cannot be told which
// of two is the later, a new one stands for both.
func (l *Letter) unhealed(healed map[string]bool) (open []scope) {
	byText := map[string]int{}
	for _, s := range l.scopes() {
		switch i, twice := byText[s.text()]; {
		case healed[s.Occurrence]:
		case !twice:
			byText[s.text()] = len(open)
			open = append(open, s)
		case open[i].Occurrence != s.Occurrence:
			open[i].Occurrence = newOccurrenceID()
		}
	}
	return open
}
