//go:build e2e

package e2e

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// database gets the source of a case, and returns its settings and a way to run its commands.
func (s scenario) database(t *testing.T) (source lab.Map, execute func(string)) {
	switch s.Source {
	case "canal", "debezium", "maxwell":
		feed := newFeed(t, s.Source, 1)
		return feed.source(), feed.step
	case "mongodb":
		return s.mongo(t)
	case "postgres":
		return s.postgres(t)
	default:
		return s.mysql(t)
	}
}

func (s scenario) mongo(t *testing.T) (lab.Map, func(string)) {
	db := servers.Mongo(t)
	return db.Source(), func(command string) {
		if strings.Contains(command, "renameCollection") {
			db.Admin(command)
		} else {
			db.Exec(command)
		}
	}
}

func (s scenario) postgres(t *testing.T) (lab.Map, func(string)) {
	program := lab.PostgreSQL
	if s.server == "postgres-15" {
		program = lab.PostgreSQL15
	}
	db := servers.Postgres(t, program)
	if !slices.ContainsFunc(s.Setup, func(sql string) bool { return strings.HasPrefix(sql, "CREATE PUBLICATION") }) {
		db.Exec("CREATE PUBLICATION invalidator FOR ALL TABLES")
	}
	return db.Source(), func(statement string) {
		if statement == "SLOTS ARE IDLE" {
			db.Becomes("0", "SELECT count(*) FROM pg_replication_slots WHERE active")
		} else {
			db.Exec(statement)
		}
	}
}

func (s scenario) mysql(t *testing.T) (lab.Map, func(string)) {
	program, known := map[string]lab.Program{
		"mysql": lab.MySQL84, "mysql-stock": lab.MySQL84, "mysql-lower": lab.MySQL84, "mysql-8.0": lab.MySQL80, "mysql-9": lab.MySQL96,
		"mariadb": lab.MariaDB, "mariadb-full": lab.MariaDB,
	}[cmp.Or(s.server, s.Source)]
	require.True(t, known, "the source %q", s.Source)
	var flags []string
	switch s.Source {
	case "mysql", "mysql-9", "mariadb-full":
		flags = program.Recommended()
	case "mysql-lower":
		flags = program.Recommended(lab.FoldNames)
	}
	db := servers.MySQL(t, program, flags...)
	if slices.ContainsFunc(slices.Concat(s.Setup, s.Steps), func(sql string) bool { return strings.Contains(sql, "CREATE DATABASE") }) {
		db.Exec("GRANT SELECT ON `t\\_%`.* TO " + lab.User)
	}
	first, err := db.DB.Conn(t.Context())
	require.NoError(t, err)
	second, err := db.DB.Conn(t.Context())
	require.NoError(t, err)
	return db.Source(), func(statement string) {
		if statement == "PURGE OLD LOGS" {
			db.PurgeOldLogs()
			return
		}
		conn := first
		statement, other := strings.CutPrefix(statement, "other ")
		if other {
			conn = second
		}
		_, err := conn.ExecContext(t.Context(), statement)
		require.NoError(t, err, statement)
	}
}
