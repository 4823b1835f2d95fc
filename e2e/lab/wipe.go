package lab

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/internal/wait"
)

// sessionPoll is how often a wipe looks whether the sessions that it ended are gone.
const sessionPoll = 10 * time.Millisecond

func (m *MySQL) process() *Process { return m.Process }

func (m *MySQL) lendTo(t T) {
	m.t = t
	m.DB = m.open("t")
}

func (m *MySQL) wipe(ctx context.Context) (string, error) {
	conn, err := m.admin.Conn(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	err = wait.Until(ctx, sessionPoll, func() (bool, error) {
		ids, err := rowsOf(ctx, conn, "SELECT id FROM information_schema.PROCESSLIST WHERE user IN ('root', '"+User+"') AND id <> CONNECTION_ID()")
		for _, id := range ids {
			_, _ = conn.ExecContext(ctx, "KILL "+id) // it may have ended meanwhile
		}
		return len(ids) == 0, err
	})
	if err != nil {
		return "", err
	}
	prepared, err := rowsOf(ctx, conn, "XA RECOVER")
	if err != nil || len(prepared) > 0 {
		return "a prepared transaction holds its tables", err
	}
	emptyLog := "RESET BINARY LOGS AND GTIDS"
	if m.program.name == MariaDB.name || m.program.name == MySQL80.name {
		emptyLog = "RESET MASTER"
	}
	if _, err := conn.ExecContext(ctx, "DROP DATABASE t; CREATE DATABASE t; "+emptyLog); err != nil {
		return "", err
	}
	var state []string
	for _, query := range []string{
		"SHOW GLOBAL VARIABLES", "SHOW DATABASES", "SHOW PLUGINS", "SHOW REPLICA STATUS", "SHOW GRANTS FOR " + User,
		"SELECT * FROM mysql.user", "SELECT COUNT(*) FROM mysql.time_zone",
	} {
		rows, err := rowsOf(ctx, conn, query)
		if err != nil {
			return "", err
		}
		state = append(state, rows...)
	}
	return strings.Join(state, "\n"), nil
}

// rowsOf returns each row of a query as a line of text.
func rowsOf(ctx context.Context, conn *sql.Conn, query string) (lines []string, err error) {
	rows, err := conn.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	cells := make([]any, len(columns))
	for i := range cells {
		cells[i] = new(sql.NullString)
	}
	for rows.Next() {
		if err := rows.Scan(cells...); err != nil {
			return nil, err
		}
		var texts []string
		for _, cell := range cells {
			texts = append(texts, cell.(*sql.NullString).String)
		}
		lines = append(lines, strings.Join(texts, " "))
	}
	return lines, rows.Err()
}

func (p *Postgres) process() *Process { return p.Process }

func (p *Postgres) lendTo(t T) {
	p.t = t
	p.connect()
}

func (p *Postgres) wipe(ctx context.Context) (state string, err error) {
	conn, err := pgx.Connect(ctx, p.superuserURI("postgres"))
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	err = wait.Until(ctx, sessionPoll, func() (bool, error) {
		ended, err := conn.Exec(ctx, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type IN ('client backend', 'walsender') AND pid <> pg_backend_pid()")
		return ended.RowsAffected() == 0, err
	})
	if err != nil {
		return "", err
	}
	for _, statement := range []string{"SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots", "DROP DATABASE t", createDatabase} {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return "", err
		}
	}
	err = conn.QueryRow(ctx, `SELECT concat(
		(SELECT array_agg(a ORDER BY oid) FROM pg_authid a), (SELECT array_agg(m) FROM pg_auth_members m), (SELECT array_agg(s) FROM pg_db_role_setting s),
		(SELECT array_agg(f) FROM pg_file_settings f), (SELECT array_agg(r) FROM pg_hba_file_rules r), (SELECT array_agg(datname ORDER BY datname) FROM pg_database))`).Scan(&state)
	return state, err
}

func (m *Mongo) process() *Process { return m.Nodes[0] }

func (m *Mongo) lendTo(t T) {
	m.t = t
	m.Nodes[0].t = t
}

func (m *Mongo) wipe(ctx context.Context) (string, error) {
	client := m.DB.Client()
	names, err := client.ListDatabaseNames(ctx, bson.M{})
	if err != nil {
		return "", err
	}
	for _, name := range names {
		if slices.Contains([]string{"admin", "config", "local"}, name) {
			continue
		}
		if err := client.Database(name).Drop(ctx); err != nil {
			return "", err
		}
	}
	var state string
	for _, part := range []struct {
		database string
		command  bson.M
		field    string
	}{
		{"admin", bson.M{"replSetGetConfig": 1}, "config"},
		{"admin", bson.M{"getClusterParameter": "changeStreamOptions"}, "clusterParameters"},
		{"admin", bson.M{"usersInfo": bson.M{"forAllDBs": true}}, "users"},
		{"local", bson.M{"collStats": "oplog.rs"}, "maxSize"},
	} {
		reply, err := client.Database(part.database).RunCommand(ctx, part.command).Raw()
		if err != nil {
			return "", err
		}
		state += fmt.Sprintln(reply.Lookup(part.field))
	}
	return state, nil
}
