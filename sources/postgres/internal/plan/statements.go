package plan

import (
	_ "embed" // for the trigger
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
)

// A script is the statements of a Plan, in the stages that keep every table writable between any two of them.
type script struct {
	Plan
	removals, ofTables, additions []string
	// generated says that stored generated columns must be published.
	generated bool
	// needsTrigger says that later DDL could leave a table out of the publication, or make its writes fail.
	needsTrigger bool
}

// Statements returns all that is to be run, each on one line. No table is published before its identity lets it be written.
func (p Plan) Statements() []string {
	s := script{Plan: p}
	for _, t := range p.Tables {
		s.addTable(t)
	}
	var ofPublication []string
	switch {
	case !p.Publication.Exists:
		ofPublication = append(ofPublication, "CREATE PUBLICATION "+pgx.Identifier{p.Name}.Sanitize())
	case !p.Publication.Whole:
		s.additions = append(s.additions, s.alter("SET (publish = 'insert, update, delete, truncate')"))
	}
	if s.generated && !p.Publication.Generated {
		ofPublication = append(ofPublication, s.alter("SET (publish_generated_columns = stored)"))
	}
	all := withoutRepeats(slices.Concat(ofPublication, s.removals, s.ofTables, s.additions))
	if len(s.ofTables) > 0 && p.Publication.Triggered { // which would add the tables too
		all = slices.Concat([]string{"SET invalidator.publishing = on"}, all, []string{"RESET invalidator.publishing"})
	}
	if len(all) > 0 && (s.needsTrigger || p.hasGlob()) {
		all = append(all, p.trigger())
	}
	return all
}

func (p Plan) hasGlob() bool {
	return slices.ContainsFunc(p.Watches, func(w sources.Watch) bool { return w.Table.IsGlob() })
}

func withoutRepeats(statements []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(statements, func(statement string) bool {
		repeats := seen[statement]
		seen[statement] = true
		return repeats
	})
}

func (s *script) alter(how string) string {
	return "ALTER PUBLICATION " + pgx.Identifier{s.Name}.Sanitize() + " " + how
}

// addTable adds the statements that publish a table whole, without making it refuse the application's writes.
func (s *script) addTable(t *catalog.Table) {
	watched := s.Watches.Cover(t.Name)
	var absent []catalog.Member
	allWritable := true
	for _, m := range t.Leaves() {
		matters := watched || s.refusesWrites(t, m)
		if !matters || m.Omission == catalog.Distributed {
			continue
		}
		if m.Omission == catalog.Unlogged {
			s.ofTables = append(s.ofTables, "ALTER TABLE "+catalog.Quote(m.Name)+" SET LOGGED")
		}
		keepsList := m.Limits != nil && m.Limits.Columns != nil && !m.Full && m.Identity != nil
		writable := s.mendIdentity(t, m, keepsList)
		allWritable = allWritable && writable
		switch {
		case !writable && m.Listed:
			s.removals = append(s.removals, s.alter("DROP TABLE ONLY "+catalog.Quote(m.Name)))
		case !writable:
		case m.Limits != nil:
			s.mendLimits(t, m, keepsList)
		case m.Entry == "":
			absent = append(absent, m)
		}
	}
	if !watched || t.Root().Omission == catalog.Distributed {
		return
	}
	if s.checksGenerated() && hasGenerated(s.fields(t), catalog.Stored) {
		s.generated = true
	}
	root := t.Root()
	if root.Kind == catalog.Partitioned {
		s.needsTrigger = true // a new partition does not inherit REPLICA IDENTITY
	}
	// The entry of a partitioned table covers later partitions too. That is safe only if they get a primary key from it.
	isUnpublished := root.Entry == "" && !slices.ContainsFunc(t.Members, isListed)
	if root.Kind == catalog.Partitioned && root.PrimaryKey && allWritable && isUnpublished {
		absent = []catalog.Member{root}
	}
	for _, m := range absent {
		s.additions = append(s.additions, s.alter("ADD TABLE ONLY "+catalog.Quote(m.Name)))
	}
}

func isListed(m catalog.Member) bool { return m.Listed }

// mendIdentity gives a member the one that its rules need, or else the best that lets it be written. It reports whether there is any.
func (s *script) mendIdentity(t *catalog.Table, m catalog.Member, keepsList bool) (writable bool) {
	set := func(identity string) {
		s.ofTables = append(s.ofTables, "ALTER TABLE "+catalog.Quote(m.Name)+" REPLICA IDENTITY "+identity)
	}
	switch {
	case s.barsFull(t) && m.Identity == nil && m.PrimaryKey:
		set("DEFAULT")
	case s.barsFull(t):
		return m.Identity != nil
	case m.Full:
		s.useFull()
	case m.Identity == nil, s.unkeyed(t, m) != nil && !keepsList:
		set("FULL")
		s.useFull()
	case m.Limits == nil && s.refusesWrites(t, m): // for a generated column in its identity
		s.generated = true
	}
	return true
}

// useFull prepares for the generated columns that a table with REPLICA IDENTITY FULL has, or may get.
func (s *script) useFull() {
	if s.checksGenerated() {
		s.generated = true
		s.needsTrigger = true
	}
}

// mendLimits replaces an entry whose row filter or column list stands in the way. A list may be there to keep
// personal data out of the log, so where it can stay it gains only the columns that are needed.
func (s *script) mendLimits(t *catalog.Table, m catalog.Member, keepsList bool) {
	if !m.Limits.Filters && keepsList && s.unlisted(t, m) == nil && !s.refusesWrites(t, m) {
		return
	}
	name := catalog.Quote(m.Limits.Of)
	list := ""
	if keepsList {
		var quoted []string
		for _, column := range slices.Concat(m.Limits.Columns, m.Identity, s.unlisted(t, m)) {
			quoted = append(quoted, pgx.Identifier{column}.Sanitize())
		}
		list = " (" + strings.Join(withoutRepeats(quoted), ", ") + ")"
	}
	s.removals = append(s.removals, s.alter("DROP TABLE ONLY "+name))
	s.additions = append(s.additions, s.alter("ADD TABLE ONLY "+name+list))
}

//go:embed trigger.sql
var triggerSQL string

var sqlComment = regexp.MustCompile(`--.*`)

// trigger returns the statement that installs the event trigger.
func (p Plan) trigger() string {
	type watch struct {
		Schema  string   `json:"schema"`
		Name    string   `json:"name"`
		Columns []string `json:"columns"`
	}
	watches := []watch{}
	for _, w := range p.Watches {
		columns := []string{}
		for _, field := range w.Fields {
			column, _, _ := strings.Cut(field, ".")
			columns = append(columns, column)
		}
		watches = append(watches, watch{catalog.GlobToLike.Replace(w.Table.DB), catalog.GlobToLike.Replace(w.Table.Name), columns})
	}
	text, _ := json.Marshal(watches) // texts cannot fail
	// No name may close one of the quotes of dollars around it.
	asJSON := strings.ReplaceAll(string(text), "$", `\u0024`)
	name := strings.ReplaceAll(p.Name, "$", "_")
	return strings.NewReplacer(
		":watches", literal(asJSON),
		":publication", "U&"+strings.NewReplacer(`\`, `\\`, "$", `\0024`).Replace(literal(p.Name)),
		":name", pgx.Identifier{name}.Sanitize(),
	).Replace(strings.Join(strings.Fields(sqlComment.ReplaceAllString(triggerSQL, "")), " "))
}

func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
