package binlog

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/text/glob"
	"github.com/invalidator/invalidator/sources"
)

// spellings returns the names under which t is watched. A server that folds names
// takes t.Users for t.users, so the changes of one must be given as those of the other.
func spellings(watches sources.Watches, t sources.Table, folds bool) (names []sources.Table) {
	if !folds {
		if watches.Cover(t) {
			names = append(names, t)
		}
		return names
	}
	for _, w := range watches {
		db, inDB := respell(w.Table.DB, t.DB)
		name, named := respell(w.Table.Name, t.Name)
		if spelt := (sources.Table{DB: db, Name: name}); inDB && named && !slices.Contains(names, spelt) {
			names = append(names, spelt)
		}
	}
	return names
}

// respell gives name the case of a pattern that it fits but for case. An empty name fits all.
func respell(pattern, name string) (string, bool) {
	if name == "" {
		return "", true
	}
	captures, fits := glob.Captures(strings.ToLower(pattern), strings.ToLower(name))
	literals := strings.Split(pattern, "*")
	for i, captured := range captures {
		literals[i] += captured
	}
	return strings.Join(literals, ""), fits
}
