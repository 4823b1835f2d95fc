package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A Postgres is a server whose log can be read. Its database t has the schema t, and User may only replicate and select.
type Postgres struct {
	*Process
	// DB is the superuser's, with t as its search path.
	DB      *pgxpool.Pool
	program Program
}

// postgresSetup prepares the template from which t is made.
const postgresSetup = `CREATE ROLE ` + User + ` LOGIN REPLICATION PASSWORD '` + Password + `';
ALTER ROLE postgres SET search_path = t, public;
CREATE DATABASE blank IS_TEMPLATE true STRATEGY FILE_COPY;
\c blank
CREATE SCHEMA t;
ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO ` + User + `;
ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO ` + User + `;
GRANT USAGE ON SCHEMA t TO ` + User + `;
\c postgres
` + createDatabase

const createDatabase = "CREATE DATABASE t TEMPLATE blank STRATEGY FILE_COPY"

// StartPostgres starts one, with some settings as name=value.
func StartPostgres(t T, program Program, settings ...string) *Postgres {
	t.Helper()
	p := newPostgres(t, program, settings)
	Output(t, notAsRoot(program.Command(t, "initdb", "-D", p.Data(), "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync", "--no-locale", "--wal-segsize=1")))
	p.Write("data/pg_hba.conf", "host all,replication postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n")
	p.Start()
	Output(t, p.Tool("psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", p.Write("setup.sql", postgresSetup)))
	return p
}

func newPostgres(t T, program Program, settings []string) *Postgres {
	p := &Postgres{Process: NewProcess(t), program: program}
	args := []string{"-D", p.Data(), "-h", "127.0.0.1", "-p", p.Port, "-k", "", "-F"}
	for _, setting := range append([]string{"wal_level=logical", "shared_buffers=32MB", "max_slot_wal_keep_size=20GB"}, settings...) {
		args = append(args, "-c", setting)
	}
	p.Cmd = notAsRoot(program.Command(t, "postgres", args...))
	p.Ready = func() error {
		conn, err := pgx.Connect(context.Background(), p.superuserURI("postgres"))
		if err != nil {
			return err
		}
		return conn.Close(context.Background())
	}
	p.connect()
	t.Cleanup(func() { p.Halt(syscall.SIGQUIT) })
	return p
}

func (p *Postgres) superuserURI(database string) string {
	return "postgres://postgres@" + p.Addr + "/" + database
}

// connect gives p a new DB.
func (p *Postgres) connect() {
	db, err := pgxpool.New(context.Background(), p.superuserURI("t")+"?pool_max_conns=16&default_query_exec_mode=simple_protocol")
	Must(p.t, err)
	p.DB = db
	p.t.Cleanup(func() { go db.Close() }) // it would wait for the connections that a test holds
}

// StartStandby starts a physical copy of p, which has a slot there and goes by a name.
func (p *Postgres) StartStandby(name string, settings ...string) *Postgres {
	p.t.Helper()
	s := newPostgres(p.t, p.program, settings)
	Output(p.t, p.Tool("pg_basebackup", "-D", s.Data(), "-R", "-C", "-S", name, "-c", "fast", "-N", "-d", "dbname=t application_name="+name))
	s.Start()
	return s
}

// Data is the directory of its files.
func (p *Postgres) Data() string { return p.Path("data") }

// Halt stops the server: with SIGINT cleanly, and with SIGQUIT as a crash does.
func (p *Postgres) Halt(s syscall.Signal) {
	if p.running != nil {
		p.Signal(s)
		p.Wait()
		p.DB.Reset()
	}
}

// notAsRoot gives root another id in a namespace of its own, since PostgreSQL refuses to run as root.
func notAsRoot(cmd *exec.Cmd) *exec.Cmd {
	if os.Geteuid() != 0 {
		return cmd
	}
	other := exec.Command("unshare", append([]string{"--map-user=65534", "--map-group=65534"}, cmd.Args...)...)
	other.Env = cmd.Env
	return other
}

// Tool returns one of the server's clients, logged in as the superuser.
func (p *Postgres) Tool(name string, args ...string) *exec.Cmd {
	return p.program.Command(p.t, name, append([]string{"-h", "127.0.0.1", "-p", p.Port, "-U", "postgres"}, args...)...)
}

// Exec runs each of some texts as one transaction.
func (p *Postgres) Exec(statements ...string) {
	p.t.Helper()
	for _, sql := range statements {
		if _, err := p.DB.Exec(context.Background(), sql); err != nil {
			p.t.Fatalf("%s: %v", sql, err)
		}
	}
}

// Text returns the one value of a query, or "" for NULL or no row.
func (p *Postgres) Text(query string) (text string) {
	p.t.Helper()
	Must(p.t, p.DB.QueryRow(context.Background(), "SELECT coalesce(("+query+")::text, '')").Scan(&text))
	return text
}

// Set changes a setting of the running server.
func (p *Postgres) Set(name, value string) {
	p.t.Helper()
	p.Exec("ALTER SYSTEM SET "+name+" = '"+value+"'", "SELECT pg_reload_conf()")
	p.Becomes(value, "current_setting('"+name+"')")
}

// Becomes waits until a query has some value.
func (p *Postgres) Becomes(want, query string) {
	p.t.Helper()
	Await(p.t, query+" to be "+want, func() error {
		if have := p.Text(query); have != want {
			return fmt.Errorf("it is %q", have)
		}
		return nil
	})
}

// PostgresURI returns the worker's for some addresses.
func PostgresURI(addresses ...string) string {
	return "postgres://" + User + ":" + Password + "@" + strings.Join(addresses, ",") + "/t"
}

// Source returns the settings of a source.
func (p *Postgres) Source() Map {
	return Map{"type": "postgres", "uri": PostgresURI(p.Addr), "database": "t"}
}
