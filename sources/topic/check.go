package topic

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/sources"
)

func note(what, remedy string) sources.Problem {
	return sources.Problem{Warning: true, Note: true, What: what, Remedy: remedy}
}

// hidden is what a tool may leave out, so that its records cannot show it.
var hidden = map[string][]sources.Problem{
	"": {
		note("the rows that a foreign key cascades to are in no record before MySQL 9.6, and raise no gap", "delete children yourself, or use a source of type mysql"),
		note("a record may arrive before readers see its change, and a tool that has stopped looks like an idle database", "keep delete_again_after, and monitor the tool itself"),
	},
	"canal": {note("Canal prints a TIMESTAMP in the zone of its JVM", "give the source that timezone")},
	"debezium": {
		note("Debezium skips TRUNCATE by default, and never sends the drop of a collection", "set skipped.operations=none, and include the topic of schema changes in topics"),
	},
	"maxwell": {note("Maxwell never sends TRUNCATE, and by default no DDL", "set output_ddl=true, keep output_nulls=true, and run `invalidator purge` after a TRUNCATE")},
}

// Check implements sources.Source.
func (s *Source) Check(ctx context.Context) (found []sources.Problem, err error) {
	spans, err := s.spans(ctx)
	if err != nil {
		return nil, err
	}
	partitions := slices.Collect(maps.Keys(spans))
	for _, pattern := range s.opts.Topics {
		if !slices.ContainsFunc(partitions, func(p broker.Partition) bool { return anyFits([]string{pattern}, p.Topic) }) {
			found = append(found, sources.Problem{
				Warning: len(spans) > 0, // Debezium makes a table's topic at its first change
				What:    "no topic fits " + pattern + ", or the user may not see it",
				Remedy:  "mend the name, or allow the user Read on it",
			})
		}
	}
	policies := s.policies(ctx, spans)
	for _, topic := range slices.Sorted(maps.Keys(policies)) {
		if policies[topic].compacted {
			found = append(found, sources.Problem{
				Warning: true,
				What:    "topic " + topic + " is compacted, so an outage of the worker may be a gap",
				Remedy:  "give it a min.compaction.lag.ms longer than any outage",
			})
		}
	}
	return found, nil
}

// Advise implements sources.Advisor. It says what the recent records lack.
func (s *Source) Advise(ctx context.Context) (found []sources.Problem, err error) {
	b, unread, err := s.recently(ctx, s.opts.Watches)
	for _, what := range unread {
		found = append(found, sources.Problem{What: what, Remedy: "mend format or topics; such a record is a gap"})
	}
	for _, t := range s.opts.Watches.Named() {
		if !slices.ContainsFunc(b.Seen, func(seen sources.TableInfo) bool { return seen.Table == t }) {
			found = append(found, sources.Problem{
				Warning: true,
				What:    "no recent record is of " + t.String(),
				Remedy:  "mend the name, minding its case, or see that the tool sends the table",
			})
		}
	}
	for _, c := range b.Changes {
		for _, p := range s.lacking(c) {
			if !slices.Contains(found, p) {
				found = append(found, p)
			}
		}
	}
	return slices.Concat(found, hidden[s.opts.Format], hidden[""]), err
}

// lacking names the fields of a change's old row that its record could not tell.
func (s *Source) lacking(c sources.Change) (found []sources.Problem) {
	watch, _ := s.opts.Watches.For(c.Table)
	for i, v := range c.Before {
		if v.Kind == sources.Unknown {
			found = append(found, sources.Problem{
				What:   fmt.Sprintf("recent records of %s do not tell the old %s, which is a gap", c.Table, watch.Fields[i]),
				Remedy: v.Text,
			})
		}
	}
	return found
}
