package keymap

import (
	"fmt"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

func primaryKey(schema sources.Schema, t sources.Table) (string, error) {
	if key := schema.PrimaryKey(t); key != "" {
		return key, nil
	}
	return "", fmt.Errorf("%s has no primary key of one column, which a tree needs", t)
}

// throughTree adds to the routes from a row of t those from each row whose value shows it.
//
// Queries see today's tree, in which the row may have moved again. So the way up starts at the old parent
// and at the new one, not at the row. Whatever else has moved meanwhile is a change of its own.
func (h *hop) throughTree(schema sources.Schema, t sources.Table, direct []route) ([]route, error) {
	key, err := primaryKey(schema, t)
	if err != nil {
		return nil, err
	}
	leads, matches := key, h.parent() // an ancestor shows in the values of the rows below it
	if h.Descendants != "" {
		leads, matches = matches, leads
	}
	routes := direct
	for _, r := range direct {
		s := &step{hop: h, own: r.own, next: r.first, walks: true, group: "tree " + strings.Join(r.from, ",") + r.first.group}
		s.query = sources.Query{Table: t, Match: []string{matches}, Fields: append([]string{leads}, r.from...), From: t, Origins: []string{leads}, Limit: h.maxRows + 1}
		routes = append(routes, route{own: r.own, from: []string{leads}, first: s})
	}
	return routes, nil
}
