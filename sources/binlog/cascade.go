package binlog

import (
	"context"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/text/sqltext"
	"github.com/invalidator/invalidator/sources"
)

// A foreignKey changes rows of its child table without a trace in the log.
type foreignKey struct {
	name               string
	child              sources.Table
	columns, refers    []string // of the child and of the parent, in lower case
	onDelete, onUpdate string
}

// cascades holds foreign keys by the table that they point at.
type cascades map[sources.Table][]foreignKey

func acts(rule string) bool { return rule != "RESTRICT" && rule != "NO ACTION" }

func (s *Source) loadCascades(ctx context.Context) (cascades, error) {
	rows, err := textRows(ctx, s.db, `
		SELECT k.REFERENCED_TABLE_SCHEMA, k.REFERENCED_TABLE_NAME, k.TABLE_SCHEMA, k.TABLE_NAME, k.CONSTRAINT_NAME,
			k.COLUMN_NAME, k.REFERENCED_COLUMN_NAME, r.DELETE_RULE, r.UPDATE_RULE
		FROM information_schema.KEY_COLUMN_USAGE k
		LEFT JOIN information_schema.REFERENTIAL_CONSTRAINTS r
			ON k.CONSTRAINT_SCHEMA = r.CONSTRAINT_SCHEMA AND k.TABLE_NAME = r.TABLE_NAME AND k.CONSTRAINT_NAME = r.CONSTRAINT_NAME
		WHERE k.REFERENCED_TABLE_NAME IS NOT NULL`)
	all := cascades{}
	for _, row := range rows {
		parent := sources.Table{DB: row[0], Name: row[1]}
		key := foreignKey{name: row[4], child: sources.Table{DB: row[2], Name: row[3]}, onDelete: row[7], onUpdate: row[8]}
		i := slices.IndexFunc(all[parent], func(k foreignKey) bool { return k.name == key.name && k.child == key.child })
		if i < 0 {
			if key.onDelete == "" { // MariaDB hides the rules from a user who may only SELECT
				if err := s.readRules(ctx, &key); err != nil {
					return nil, err
				}
			}
			i = len(all[parent])
			all[parent] = append(all[parent], key)
		}
		k := &all[parent][i]
		k.columns = append(k.columns, strings.ToLower(row[5]))
		k.refers = append(k.refers, strings.ToLower(row[6]))
	}
	return all, err
}

// readRules finds the rules of a key in the text of its table. Where that may
// not be read either, it assumes the worst.
func (s *Source) readRules(ctx context.Context, key *foreignKey) error {
	key.onDelete, key.onUpdate = "CASCADE", "CASCADE"
	row, err := textRow(ctx, s.db, "SHOW CREATE TABLE "+quoteTable(key.child))
	if isServerError(err, errTableDenied, errNoSuchTable) {
		return nil
	} else if err != nil {
		return err
	}
	for line := range strings.Lines(row[1]) {
		tokens, _ := sqltext.Split(line, sqltext.Mode{}) // one that fails is not the key's
		if len(tokens) < 2 || !tokens[0].Is("CONSTRAINT") || tokens[1].Text != key.name {
			continue
		}
		rule := func(event string) string {
			i := slices.IndexFunc(tokens[:len(tokens)-1], func(t sqltext.Token) bool { return t.Is(event) })
			if i < 0 || tokens[i+1].Is("NO") {
				return "RESTRICT"
			}
			return tokens[i+1].Text
		}
		key.onDelete, key.onUpdate = rule("DELETE"), rule("UPDATE")
	}
	return nil
}

// reach lists the tables that change, at any depth, when column of t does. An
// empty column stands for the deletion of a row.
func (c cascades) reach(t sources.Table, column string) []sources.Table {
	type step struct {
		table  sources.Table
		column string
	}
	var reached []sources.Table
	steps := []step{{t, strings.ToLower(column)}}
	for i := 0; i < len(steps); i++ {
		for _, key := range c[steps[i].table] {
			next := key.columns
			switch deleted := steps[i].column == ""; {
			case deleted && key.onDelete == "CASCADE":
				next = []string{""}
			case deleted && acts(key.onDelete):
			case !deleted && acts(key.onUpdate) && slices.Contains(key.refers, steps[i].column):
			default:
				continue
			}
			if !slices.Contains(reached, key.child) {
				reached = append(reached, key.child)
			}
			for _, column := range next {
				if s := (step{key.child, column}); !slices.Contains(steps, s) {
					steps = append(steps, s)
				}
			}
		}
	}
	return reached
}

// downstream lists the tables that any write to t can change.
func (c cascades) downstream(t sources.Table) []sources.Table {
	reached := c.reach(t, "")
	for _, key := range c[t] {
		for _, column := range key.refers {
			reached = append(reached, c.reach(t, column)...)
		}
	}
	slices.SortFunc(reached, func(a, b sources.Table) int { return strings.Compare(tableKey(a), tableKey(b)) })
	return slices.Compact(reached)
}
