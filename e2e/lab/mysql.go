package lab

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// The login that servers are given for the worker.
const (
	User     = "invalidator"
	Password = "tail-the-log"
)

// Secret gives Password, as the options of a source take it.
func Secret() (string, error) { return Password, nil }

// FoldNames is the flag under which the case of a table's name does not count.
const FoldNames = "--lower-case-table-names=1"

// Recommended returns the flags that the manual asks of MySQL or MariaDB, and more.
func (p Program) Recommended(more ...string) []string {
	if p.name != MariaDB.name {
		more = append(more, "--gtid-mode=ON", "--enforce-gtid-consistency=ON")
	}
	return append(more, "--binlog-row-metadata=FULL")
}

// A MySQL is a MySQL or MariaDB server with an empty database t, and a User
// with the least grants.
type MySQL struct {
	*Process
	// DB is root's connection to t.
	DB *sql.DB

	program Program
	// admin is root's too, in no database.
	admin *sql.DB
}

// StartMySQL starts a server as installed, but for flags and its use of memory.
func StartMySQL(t T, program Program, flags ...string) *MySQL {
	t.Helper()
	m := &MySQL{Process: NewProcess(t), program: program}
	me, err := user.Current()
	Must(t, err)
	maria := program.name == MariaDB.name
	server := func(data string, more ...string) *exec.Cmd {
		common := []string{"--no-defaults", "--user=" + me.Username, "--datadir=" + data, "--tmpdir=" + m.Dir, "--performance-schema=OFF", "--innodb-doublewrite=OFF",
			"--innodb-flush-method=nosync", "--innodb-buffer-pool-size=64M", "--innodb-buffer-pool-load-at-startup=OFF", "--innodb-log-buffer-size=4M"}
		if maria {
			common = append(common, "--innodb-log-file-size=16M", "--lc-messages-dir="+mariaShare(t), "--log-bin=binlog", "--binlog-format=ROW", "--server-id=1")
		} else {
			common = append(common, "--innodb-redo-log-capacity=32M", "--innodb-log-writer-threads=OFF", "--mysqlx=OFF")
		}
		return program.Command(t, program.command, append(common, more...)...)
	}
	name, atInit := program.name+"-data", []string{"--initialize-insecure"}
	if slices.Contains(flags, FoldNames) { // which is fixed when the data is made
		name, atInit = name+"-folded", append(atInit, FoldNames)
	}
	template, err := once(name, func(dir string) error {
		if maria {
			return bootstrapMariaDB(t, dir, server(dir, "--bootstrap"))
		}
		Output(t, server(dir, atInit...))
		return os.Remove(filepath.Join(dir, "auto.cnf")) // each copy gets a UUID of its own
	})
	Must(t, err)
	Must(t, os.CopyFS(m.Path("data"), os.DirFS(template)))
	m.Cmd = server(m.Path("data"), slices.Concat([]string{
		"--bind-address=127.0.0.1", "--port=" + m.Port, "--socket=" + m.Path("socket"), "--character-set-server=utf8mb4",
		"--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0", "--secure-file-priv=" + m.Dir,
	}, flags)...)

	m.admin = m.open("")
	m.Ready = m.admin.Ping
	m.Start()
	_, err = m.admin.Exec(fmt.Sprintf(`SET sql_log_bin = 0; CREATE DATABASE t; CREATE USER %[1]s IDENTIFIED BY '%[2]s';
		GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO %[1]s; GRANT SELECT ON t.* TO %[1]s`, User, Password))
	Must(t, err)
	m.DB = m.open("t")
	return m
}

func mariaShare(t T) string {
	if dir := filepath.Join(MariaDB.Dir(t), "usr/share/mysql"); filepath.Dir(MariaDB.Dir(t)) == cacheDir() {
		return dir
	}
	return "/usr/share/mysql"
}

// bootstrapMariaDB does the work of mariadb-install-db, which expects its files
// where a package manager puts them.
func bootstrapMariaDB(t T, dir string, cmd *exec.Cmd) error {
	script := []byte("CREATE DATABASE mysql;\nUSE mysql;\nSET @auth_root_socket = NULL;\n")
	for _, name := range []string{"mysql_system_tables.sql", "mysql_system_tables_data.sql"} {
		part, err := os.ReadFile(filepath.Join(mariaShare(t), name))
		if err != nil {
			return err
		}
		script = append(script, part...)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	cmd.Stdin = bytes.NewReader(script)
	Output(t, cmd)
	return nil
}

func (m *MySQL) open(database string) *sql.DB {
	cfg := mysql.NewConfig()
	cfg.User, cfg.Net, cfg.Addr, cfg.DBName = "root", "unix", m.Path("socket"), database
	cfg.MultiStatements, cfg.InterpolateParams, cfg.Logger = true, true, &mysql.NopLogger{}
	connector, err := mysql.NewConnector(cfg)
	Must(m.t, err)
	db := sql.OpenDB(connector)
	db.SetMaxIdleConns(16)
	m.t.Cleanup(func() { _ = db.Close() })
	return db
}

// Exec runs statements, separated by semicolons, on one connection.
func (m *MySQL) Exec(query string, args ...any) {
	m.t.Helper()
	if _, err := m.DB.Exec(query, args...); err != nil {
		m.t.Fatalf("%.200s: %v", query, err)
	}
}

// Text returns the one value that a query gives.
func (m *MySQL) Text(query string, args ...any) (text string) {
	m.t.Helper()
	Must(m.t, m.DB.QueryRow(query, args...).Scan(&text))
	return text
}

// AwaitText repeats a query until its one value is want.
func (m *MySQL) AwaitText(want, query string, args ...any) {
	m.t.Helper()
	Await(m.t, query+" to give "+want, func() error {
		var text string
		err := m.DB.QueryRow(query, args...).Scan(&text)
		if err == nil && text != want {
			err = fmt.Errorf("it gives %s", text)
		}
		return err
	})
}

// PurgeOldLogs removes every binary log but the newest.
func (m *MySQL) PurgeOldLogs() {
	m.t.Helper()
	Await(m.t, "old logs to go", func() error {
		index, err := os.ReadFile(m.Path("data/binlog.index"))
		files := strings.Fields(string(index))
		if err != nil || len(files) == 1 {
			return err
		}
		_, err = m.DB.Exec("PURGE BINARY LOGS TO ?", filepath.Base(files[len(files)-1]))
		return cmp.Or(err, errors.New("one is still in use"))
	})
}

// Source returns m as a source of the configuration.
func (m *MySQL) Source() Map {
	return Map{"type": "mysql", "address": m.Addr, "user": User, "password": Password, "database": "t"}
}

// InSession runs statements on one connection, which is not used again.
func (m *MySQL) InSession(statements ...string) { m.session(statements...)() }

// Lock holds a table against all others until unlock is called.
func (m *MySQL) Lock(table string) (unlock func()) {
	return m.session("LOCK TABLES " + table + " WRITE")
}

func (m *MySQL) session(statements ...string) (end func()) {
	m.t.Helper()
	conn, err := m.DB.Conn(context.Background())
	Must(m.t, err)
	end = func() { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) } // which closes it
	m.t.Cleanup(end)
	for _, statement := range statements {
		_, err := conn.ExecContext(context.Background(), statement)
		Must(m.t, err)
	}
	return end
}
