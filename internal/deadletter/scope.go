package deadletter

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// Past these many, a gap forgets first the values of its scopes, and then their tables.
const maxScopes, maxScopeBytes = 1000, 200 << 10

// A scope is the stored form of a keymap.Scope.
type scope struct {
	DB     string  `json:"db"`
	Table  string  `json:"table,omitempty"`
	Values []value `json:"values,omitempty"`
}

type value struct {
	Column  string       `json:"column"`
	Kind    sources.Kind `json:"kind"`
	Subtype byte         `json:"subtype,omitempty"`
	Text    []byte       `json:"text,omitempty"`
	Micros  int64        `json:"micros,omitempty"`
}

func storedScope(s keymap.Scope) scope {
	stored := scope{DB: s.Table.DB, Table: s.Table.Name}
	if s.Known != nil {
		for i, v := range s.Known.Values {
			stored.Values = append(stored.Values, value{s.Known.Columns[i], v.Kind, v.Subtype, []byte(v.Text), v.UnixMicro})
		}
	}
	return stored
}

func (s scope) scope() keymap.Scope {
	opened := keymap.Scope{Table: sources.Table{DB: s.DB, Name: s.Table}}
	for _, v := range s.Values {
		opened.Known = cmp.Or(opened.Known, &sources.Known{})
		opened.Known.Columns = append(opened.Known.Columns, v.Column)
		opened.Known.Values = append(opened.Known.Values, sources.Value{Kind: v.Kind, Subtype: v.Subtype, Text: string(v.Text), UnixMicro: v.Micros})
	}
	return opened
}

// scopes are those of one gap, by their JSON. With the zero scope among them,
// the others do not matter.
type scopes struct {
	each       map[string]scope
	bytes      int
	tablesOnly bool
	all        bool
}

func (ss *scopes) add(s scope) {
	if ss.tablesOnly {
		s.Values = nil
	}
	text, _ := json.Marshal(s) // cannot fail
	if _, known := ss.each[string(text)]; known || ss.all {
		return
	}
	if ss.each == nil {
		ss.each = map[string]scope{}
	}
	ss.each[string(text)] = s
	ss.bytes += len(text)
	switch full := len(ss.each) > maxScopes || ss.bytes > maxScopeBytes; {
	case s.DB == "", full && ss.tablesOnly:
		*ss = scopes{all: true}
	case full:
		narrower := ss.each
		*ss = scopes{tablesOnly: true}
		for _, s := range narrower {
			ss.add(s)
		}
	}
}

// addList adds the scopes of a revision, where none means all.
func (ss *scopes) addList(list []scope) {
	if len(list) == 0 {
		ss.add(scope{})
	}
	for _, s := range list {
		ss.add(s)
	}
}

// list is empty for all.
func (ss *scopes) list() (list []scope) {
	for _, text := range slices.Sorted(maps.Keys(ss.each)) {
		list = append(list, ss.each[text])
	}
	return list
}

func (l *Letter) scopes() []scope {
	var all scopes
	for _, value := range l.values {
		var r revision
		_ = json.Unmarshal(value, &r) // List has read it before
		all.addList(r.Scopes)
	}
	return all.list()
}

// Scopes returns what is known of the rows behind a gap. There is at least one.
func (l *Letter) Scopes() (all []keymap.Scope) {
	for _, s := range l.scopes() {
		all = append(all, s.scope())
	}
	if all == nil {
		return []keymap.Scope{{}}
	}
	return all
}
