package server

import (
	"context"
	"slices"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// Grants are the user's privileges on whole databases. The catalogue leaves out what
// they do not cover, and gives no sign of it.
type Grants []grant

type grant struct {
	privileges []string
	// db is a LIKE pattern, or empty for all.
	db      string
	revokes bool
}

// LoadGrants returns those of the login.
func (s *Server) LoadGrants(ctx context.Context) (all Grants, err error) {
	rows, err := TextRows(ctx, s.DB, "SHOW GRANTS")
	for _, row := range rows {
		if g, ok := readGrant(row[0]); ok {
			all = append(all, g)
		}
	}
	return all, err
}

func readGrant(line string) (g grant, ok bool) {
	tokens, _ := sqltext.Split(line, sqltext.Mode{ANSIQuotes: true}) // its start is enough
	on := slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.Is("ON") })
	if on < 1 || len(tokens) < on+4 || !tokens[on+2].Is(".") || !tokens[on+3].Is("*") {
		return g, false
	}
	for _, clause := range sqltext.Clauses(tokens[1:on]) {
		g.privileges = append(g.privileges, clause[0].Text)
	}
	if !tokens[on+1].Is("*") {
		g.db = tokens[on+1].Text
	}
	g.revokes = tokens[0].Is("REVOKE")
	return g, true
}

func (g grant) has(privilege string) bool {
	return slices.Contains(g.privileges, privilege) || slices.Contains(g.privileges, "ALL")
}

// Allow reports whether a privilege surely holds in db. Of several grants whose patterns
// fit, the server uses only one, so all of them must have it.
func (gs Grants) Allow(privilege, db string) bool {
	global := false
	some := false
	every := true
	for _, g := range gs {
		switch {
		case g.revokes:
			if g.db == db && g.has(privilege) {
				return false
			}
		case g.db == "":
			global = global || g.has(privilege)
		case glob.Match(likeAsGlob.Replace(g.db), db):
			some = true
			every = every && g.has(privilege)
		}
	}
	return global || (some && every)
}

// ShowRoutines reports whether every stored routine is listed.
func (gs Grants) ShowRoutines() bool {
	showsAll := func(g grant) bool { return g.db == "" && (g.has("SELECT") || g.has("SHOW_ROUTINE")) }
	revokes := func(g grant) bool { return g.revokes }
	return slices.ContainsFunc(gs, showsAll) && !slices.ContainsFunc(gs, revokes)
}
