package scaffold

import (
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// suggestJoins returns, for each table, the items of depends_on that its foreign keys allow.
func suggestJoins(tables []sources.TableInfo) map[sources.Table][]string {
	between := map[[2]sources.Table]int{}
	for _, t := range tables {
		for _, k := range t.ForeignKeys {
			between[[2]sources.Table{t.Table, k.Parent}]++
			between[[2]sources.Table{k.Parent, t.Table}]++
		}
	}
	// settings names a table and, unless one foreign key says it all, its match.
	settings := func(ours, its sources.Table, ourColumns, itsColumns []string) string {
		text := fmt.Sprintf("table: %q", its.Name)
		if strings.Contains(its.Name, ".") {
			text = fmt.Sprintf("table: %q", its)
		}
		if between[[2]sources.Table{ours, its}] == 1 {
			return text
		}
		pairs := make([]string, len(itsColumns))
		for i := range pairs {
			pairs[i] = fmt.Sprintf("%q: %q", itsColumns[i], ourColumns[i])
		}
		return text + ", match: {" + strings.Join(pairs, ", ") + "}"
	}

	joins := map[sources.Table][]string{}
	for _, t := range tables {
		for i, k := range t.ForeignKeys {
			joins[t.Table] = append(joins[t.Table], "{"+settings(t.Table, k.Parent, k.Columns, k.Refers)+"}")
			item := settings(k.Parent, t.Table, k.Refers, k.Columns)
			if isLink(t) {
				other := t.ForeignKeys[1-i]
				item = settings(t.Table, other.Parent, other.Columns, other.Refers) + ", through: {" + item + "}"
			}
			joins[k.Parent] = append(joins[k.Parent], "{"+item+"}")
		}
	}
	return joins
}

// isLink reports whether t only ties two tables together.
func isLink(t sources.TableInfo) bool {
	if len(t.ForeignKeys) != 2 {
		return false
	}
	referring := slices.Concat(t.ForeignKeys[0].Columns, t.ForeignKeys[1].Columns)
	slices.Sort(referring)
	isKey := func(key []string) bool { return slices.Equal(slices.Sorted(slices.Values(key)), referring) }
	return len(t.Columns) == len(referring) || slices.ContainsFunc(t.Keys, isKey)
}
