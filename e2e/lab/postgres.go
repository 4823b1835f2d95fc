package lab

import (
	"os"
	"os/exec"
)

// A Postgres is a server whose log can be read, with the database and the superuser postgres.
type Postgres struct{ *Process }

// StartPostgres starts one.
func StartPostgres(t T) *Postgres {
	t.Helper()
	p := &Postgres{NewProcess(t)}
	Output(t, notAsRoot(PostgreSQL.Command(t, "initdb", "-D", p.Path("data"), "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync", "--no-locale")))
	p.Cmd = notAsRoot(PostgreSQL.Command(t, "postgres", "-D", p.Path("data"), "-h", "127.0.0.1", "-p", p.Port, "-k", "", "-F", "-c", "wal_level=logical"))
	p.Ready = func() error { return p.psql("SELECT 1").Run() }
	p.Start()
	return p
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

func (p *Postgres) psql(sql string) *exec.Cmd {
	return PostgreSQL.Command(p.t, "psql", "-X", "-At", "-h", "127.0.0.1", "-p", p.Port, "-U", "postgres", "-c", sql)
}

// Exec runs statements, and returns what the last one printed.
func (p *Postgres) Exec(sql string) string {
	p.t.Helper()
	return Output(p.t, p.psql(sql))
}
