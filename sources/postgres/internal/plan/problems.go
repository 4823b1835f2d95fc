package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
)

// maxNamed is how many tables a problem names for each thing that is wrong.
const maxNamed = 5

// Problems returns one for all that Statements would mend, with those as its remedy, or none.
func (p Plan) Problems() []sources.Problem {
	if !p.Publication.Exists {
		return []sources.Problem{{What: "the publication " + p.Name + " does not exist", Remedy: p.Remedy()}}
	}
	var refusing, omitted, unlisted, unkeyed []string
	for _, t := range p.Tables {
		for _, m := range t.Leaves() {
			switch name := m.Name.String(); {
			case p.refusesWrites(t, m):
				refusing = append(refusing, "the application's UPDATE and DELETE on "+name+" fail, since its replica identity does not fit the publication")
			case !p.Watches.Cover(t.Name), m.Omission == catalog.Distributed:
			case m.Omission != "":
				omitted = append(omitted, name+" "+string(m.Omission)+", so every write to it is a gap")
			case p.unlisted(t, m) != nil:
				unlisted = append(unlisted, "the publication leaves out "+strings.Join(p.unlisted(t, m), " and ")+" of "+name+", which a rule needs")
			case p.checksGenerated() && hasGenerated(p.fields(t), catalog.Stored) && !p.Publication.Generated && m.Limits == nil:
				unlisted = append(unlisted, "a rule uses a generated column of "+name+", which is not published")
			case p.unkeyed(t, m) != nil:
				unkeyed = append(unkeyed, "the log lacks the old "+strings.Join(p.unkeyed(t, m), " and ")+" of "+name+", so each update or delete that needs it is a gap")
			}
		}
	}
	faults := slices.Concat(firstFew(refusing), firstFew(omitted), firstFew(unlisted))
	all := slices.Concat(faults, firstFew(unkeyed))
	if len(all) == 0 {
		return nil
	}
	return []sources.Problem{{Warning: len(faults) == 0, What: strings.Join(all, "; "), Remedy: p.Remedy()}}
}

func firstFew(all []string) []string {
	all = slices.Compact(slices.Sorted(slices.Values(all)))
	if len(all) <= maxNamed {
		return all
	}
	return append(all[:maxNamed], fmt.Sprintf("so it is with %d more", len(all)-maxNamed))
}

// Remedy returns the Statements as one block.
func (p Plan) Remedy() string {
	statements := p.Statements()
	if len(statements) == 0 {
		return "give the table a unique index of NOT NULL columns that has those of the keys, and run ALTER TABLE … REPLICA IDENTITY USING INDEX; FULL would make its updates fail"
	}
	return "have a superuser, or else the owner, run in this order: " + strings.Join(statements, "; ") + ";"
}

// FaultOf returns why some changes of a table cannot be followed, whatever is published, or the zero Problem.
func (p Plan) FaultOf(t *catalog.Table) sources.Problem {
	for _, m := range t.Members {
		switch {
		case m.Omission == catalog.Materialized:
			return sources.Problem{
				Warning: true,
				What:    fmt.Sprint(m.Name, " ", m.Omission, ", so each refresh is a gap"),
				Remedy:  "leave on_gap at purge for its rules",
			}
		case m.Omission == catalog.Distributed:
			return sources.Problem{
				What:   fmt.Sprint(m.Name, " ", m.Omission, ": a distributed table has no rows in the coordinator's log, and cannot be followed"),
				Remedy: "remove its rules, or keep it on the coordinator with undistribute_table",
			}
		case m.Kind == catalog.Foreign:
			return sources.Problem{
				What:   m.Name.String() + " is a foreign table, and has no rows in the log",
				Remedy: "follow the database that holds its rows",
			}
		}
	}
	fields := p.fields(t)
	usesUnloggedStored := hasGenerated(fields, catalog.Stored) && !p.checksGenerated()
	if hasGenerated(fields, catalog.Virtual) || usesUnloggedStored {
		return sources.Problem{
			What:   "a rule uses a generated column of " + t.Name.String() + ", which this server does not log",
			Remedy: "use the columns from which it is computed",
		}
	}
	return sources.Problem{}
}

// AdviceOn returns what keeps the worker from reading the rows of a table.
func (p Plan) AdviceOn(t *catalog.Table) []sources.Problem {
	what := "the user may not read " + t.Name.String() + ", which joins, purges and audits do"
	switch {
	case !t.Readable:
		return []sources.Problem{{Warning: true, What: what, Remedy: "GRANT SELECT ON " + catalog.Quote(t.Name) + " to the worker's user"}}
	case t.HasRowSecurity:
		return []sources.Problem{{Warning: true, What: what, Remedy: catalog.BypassRemedy}}
	}
	return nil
}
