package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/link"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// A checker says what stands in the way of streaming from a database, and what would be better.
type checker struct {
	*database
	guard *guard
}

// Check implements sources.Source.
func (ch checker) Check(ctx context.Context) (problems []sources.Problem, _ error) {
	pulse, err := server.ReadPulse(ctx, ch.db)
	if err != nil {
		return nil, err
	}
	if pulse.Version < oldestVersion {
		return []sources.Problem{{What: "the server is older than PostgreSQL 15", Remedy: "upgrade it, or read it through Debezium"}}, nil
	}
	var level, user string
	var freeSlots int
	err = ch.db.QueryRow(ctx, `SELECT current_setting('wal_level'), quote_ident(current_user),
		current_setting('max_replication_slots')::int - count(*) FILTER (WHERE slot_name <> $1) FROM pg_replication_slots`, ch.opts.Slot).Scan(&level, &user, &freeSlots)
	if err != nil {
		return nil, err
	}
	if level != "logical" {
		problems = append(problems, sources.Problem{
			What:   "wal_level is " + level,
			Remedy: remedyOfSetting("wal_level", "logical") + ", and restart the server",
		})
	}
	if freeSlots < 2 {
		problems = append(problems, sources.Problem{
			Warning: freeSlots == 1,
			What:    "the server lacks room for the worker's slot, or for the temporary copy that standbys, tail and replay read",
			Remedy:  "raise max_replication_slots, and restart the server",
		})
	}
	if pulse.WouldWait {
		problems = append(problems, sources.Problem{
			Warning: true,
			Note:    true,
			Remedy:  "list the standbys by name",
			What:    "synchronous_standby_names would take the worker for a standby, so it reconnects every minute to move its slot",
		})
	}
	if l, _, err := link.Dial(ctx, ch.endpoint); err != nil {
		problems = append(problems, sources.Problem{
			What:   "the user cannot stream: " + err.Error(),
			Remedy: "run ALTER ROLE " + user + " REPLICATION, and connect to the primary with no pooler in between",
		})
	} else {
		l.Close()
	}
	ofSlot, err := ch.checkSlot(ctx)
	if err != nil {
		return problems, err
	}
	ofTables, err := ch.checkTables(ctx, pulse)
	return slices.Concat(problems, ofSlot, ofTables), err
}

// remedyOfSetting returns the remedy for a remedyOfSetting of the server. Most services and operators refuse ALTER SYSTEM.
func remedyOfSetting(name, value string) string {
	return fmt.Sprintf("set %s to %s, in the parameters of your service or operator, or else with ALTER SYSTEM SET %[1]s = '%[2]s'", name, value)
}

// checkSlot reports a slot that is another's, that may grow without limit, or that may be left over elsewhere.
func (ch checker) checkSlot(ctx context.Context) (problems []sources.Problem, _ error) {
	slot, err := server.ReadSlot(ctx, ch.db, ch.opts.Slot)
	if err != nil {
		return nil, err
	}
	if slot.Foreign {
		problems = append(problems, sources.Problem{
			What:   "the slot " + slot.Name + " belongs to another database or program",
			Remedy: "give the source another slot; if a copy of its database has taken that one's name, the worker replaces the slot by itself",
		})
	}
	limited, err := ch.guard.hasLimit(ctx)
	if !limited {
		problems = append(problems, sources.Problem{Warning: slot.Exists || ch.opts.MaxHeld != 0, What: noLimit, Remedy: limitRemedy()})
	}
	if ch.guard.mayHaveLeftover() {
		problems = append(problems, ch.guard.leftoverProblem())
	}
	return problems, err
}

// checkTables also judges the published tables that no rule names, since the publication can harm those too.
func (ch checker) checkTables(ctx context.Context, pulse server.Pulse) ([]sources.Problem, error) {
	suspects, err := ch.catalog.Suspects(ctx)
	if err != nil {
		return nil, err
	}
	c, err := ch.catalog.Read(ctx, append(ch.watched(), suspects...))
	if err != nil {
		return nil, err
	}
	return ch.planFor(c.Catalog, pulse).Problems(), nil
}

// Advise implements sources.Advisor.
func (ch checker) Advise(ctx context.Context) (problems []sources.Problem, _ error) {
	p, err := ch.plan(ctx, ch.watched())
	if err != nil {
		return nil, err
	}
	for _, t := range p.Tables {
		problems = append(problems, p.AdviceOn(t)...)
	}
	others, err := ch.otherReaders(ctx)
	return append(problems, others...), err
}

// otherReaders reports idle slots, such as one of a source that has been removed, and standbys whose lag cannot be seen.
func (ch checker) otherReaders(ctx context.Context) (problems []sources.Problem, _ error) {
	var idle []string
	var unseen int
	var user string
	err := ch.db.QueryRow(ctx, `SELECT ARRAY(SELECT slot_name::text FROM pg_replication_slots WHERE NOT active AND database = current_database() AND slot_name <> $1),
		(SELECT count(*) FROM `+standbys+` AND r.state IS NULL), quote_ident(current_user)`, ch.opts.Slot).Scan(&idle, &unseen, &user)
	for _, name := range idle {
		problems = append(problems, sources.Problem{
			Warning: true,
			Note:    true,
			What:    "nobody reads the slot " + name + ", for which the server keeps its log",
			Remedy:  "if its reader is gone for good, run SELECT pg_drop_replication_slot('" + name + "')",
		})
	}
	if unseen > len(ch.opts.Replicas) {
		problems = append(problems, sources.Problem{
			Warning: true,
			What:    "the user may not see how far the standbys are, so one that lags by more than the last repeat can refill a key with an old value",
			Remedy:  "run GRANT pg_read_all_stats TO " + user,
		})
	}
	return problems, err
}
