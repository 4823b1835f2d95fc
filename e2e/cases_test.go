//go:build e2e

package e2e

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/invalidator/invalidator/e2e/lab"
)

var caseFiles = flag.String("cases", "testdata/cases/*.yaml", "the `files` of the cases; those that the step events names lie in ../events from them")

var sample = flag.Int("sample", 5, "run one case in so many on MySQL 8.0, which differs little from 8.4")

// A scenario is one case of testdata/cases, which CONTRIBUTING.md describes.
type scenario struct {
	Name, Source, Cache string
	Not                 []string
	Defaults            bool
	Settings            lab.Map
	SourceSettings      lab.Map `yaml:"source_settings"`
	Rules               []any
	Setup, Steps        []string
	Gone, Kept, Parked  []string
}

func scenarios(t *testing.T) (all []scenario) {
	files, err := filepath.Glob(*caseFiles)
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		var more []scenario
		decoder := yaml.NewDecoder(bytes.NewReader(text))
		decoder.KnownFields(true)
		require.NoError(t, decoder.Decode(&more), file)
		all = append(all, more...)
	}
	return all
}

// A stage is what the cases of one test share.
type stage struct {
	binary  func() string
	servers *lab.MySQLPool
}

// beyondT finds the statements that may leave a trace outside the database t. A case that has one gets a server of its own.
var beyondT = regexp.MustCompile(`(?i)\b(GLOBAL|PERSIST|GRANT|REVOKE|(CREATE|ALTER|DROP) (USER|ROLE|DATABASE|SCHEMA|TABLESPACE)|INSTALL|OUTFILE|XA)\b`)

// TestCases has those for PostgreSQL on version 18.
func TestCases(t *testing.T) {
	t.Parallel()
	on := stage{binary, &lab.MySQLPool{Owner: t}}
	for _, s := range scenarios(t) {
		t.Run(s.Name, func(t *testing.T) { t.Parallel(); s.run(t, on, lab.MySQL84, lab.Map{}, onKafka(t)) })
	}
}

// TestCasesOnOtherServers does without the race detector, which has seen the same steps in TestCases.
func TestCasesOnOtherServers(t *testing.T) {
	t.Parallel()
	on := stage{plainBinary, &lab.MySQLPool{Owner: t}}
	for _, s := range scenarios(t) {
		if s.Source == "postgres" && !slices.Contains(s.Not, "postgres-15") {
			s.Source = "postgres-15"
			t.Run("postgres-15/"+s.Name, func(t *testing.T) { t.Parallel(); s.run(t, on, lab.PostgreSQL15, lab.Map{}) })
		}
	}
	for name, program := range map[string]lab.Program{"mariadb": lab.MariaDB, "mysql-8.0": lab.MySQL80} {
		for i, s := range scenarios(t) {
			if name == "mysql-8.0" && i%*sample != 0 {
				continue
			}
			if (s.Source == "mysql" || s.Source == "mysql-stock") && !slices.Contains(s.Not, name) {
				t.Run(name+"/"+s.Name, func(t *testing.T) { t.Parallel(); s.run(t, on, program, lab.Map{}) })
			}
		}
	}
}

// database starts the source, and returns its settings and a way to run its commands.
func (s scenario) database(t *testing.T, servers *lab.MySQLPool, program lab.Program) (lab.Map, func(string)) {
	if slices.Contains([]string{"canal", "debezium", "maxwell"}, s.Source) {
		feed := newFeed(t, s.Source, 1)
		return feed.source(), feed.step
	}
	if s.Source == "mongodb" {
		db := lab.StartMongo(t, 1)
		return db.Source(), func(command string) {
			if strings.Contains(command, "renameCollection") {
				db.Admin(command)
			} else {
				db.Exec(command)
			}
		}
	}
	if program, is := map[string]lab.Program{"postgres": lab.PostgreSQL, "postgres-15": lab.PostgreSQL15}[s.Source]; is {
		db := lab.StartPostgres(t, program)
		if !slices.ContainsFunc(s.Setup, func(sql string) bool { return strings.HasPrefix(sql, "CREATE PUBLICATION") }) {
			db.Exec("CREATE PUBLICATION invalidator FOR ALL TABLES")
		}
		return db.Source(), func(statement string) {
			if statement == "SLOTS ARE IDLE" {
				statement = ""
				db.Becomes("0", "SELECT count(*) FROM pg_replication_slots WHERE active")
			}
			db.Exec(statement)
		}
	}
	var flags []string
	switch s.Source {
	case "mysql":
		flags = program.Recommended()
	case "mysql-lower":
		flags = program.Recommended(lab.FoldNames)
	case "mysql-9":
		program, flags = lab.MySQL96, lab.MySQL96.Recommended()
	case "mariadb":
		program = lab.MariaDB
	case "mariadb-full":
		program, flags = lab.MariaDB, lab.MariaDB.Recommended()
	default:
		require.Equal(t, "mysql-stock", s.Source)
	}
	start := servers.Borrow
	if slices.ContainsFunc(slices.Concat(s.Setup, s.Steps), beyondT.MatchString) {
		start = lab.StartMySQL
	}
	db := start(t, program, flags...)
	db.Exec("GRANT SELECT ON `t\\_%`.* TO " + lab.User)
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

// run has a worker for each queue follow one database.
func (s scenario) run(t *testing.T, on stage, program lab.Program, queues ...lab.Map) {
	source, execute := s.database(t, on.servers, program)
	for _, command := range s.Setup {
		execute(command)
	}
	var players []player
	for _, queue := range queues { // on PostgreSQL, the names of their slots differ with their own
		p := player{scenario: s, printed: new(string)}
		if s.Cache == "memcached" {
			p.cache = lab.StartMemcached(t, 3)
		} else {
			p.cache = lab.StartRedis(t, lab.Redis)
		}
		config := settings(source.With(s.SourceSettings), p.cache.Settings(), "").With(lab.Map{"rules": s.Rules}).With(s.Settings).With(queue)
		if s.Defaults {
			config = config.With(defaults)
		}
		p.w = newWorkerOf(t, on.binary(), config)
		players = append(players, p)
	}
	for _, step := range slices.Concat([]string{"start", "fill"}, s.Steps) {
		if text, sleeps := strings.CutPrefix(step, "sleep "); sleeps {
			d, err := time.ParseDuration(text)
			require.NoError(t, err)
			time.Sleep(d)
			continue
		}
		for _, p := range players {
			if !p.take(t, step) {
				execute(step)
				break
			}
		}
	}
	for _, p := range players {
		gone(t, p.cache, s.Gone...)
		p.w.settle()
		p.w.parkedBut(map[bool]string{false: "columns"}[s.Defaults], s.Parked...)
		kept(t, p.cache, s.Kept...)
		require.Zero(t, p.w.Stop())
	}
}

// A player is one worker of a case, with a cache of its own.
type player struct {
	scenario
	w     worker
	cache lab.Cache
	// printed is what its last command did.
	printed *string
}

// take reports false for a step that is the database's.
func (p player) take(t *testing.T, step string) bool {
	actions := map[string]func(){
		"kill": p.w.Kill, "start": p.w.Start, "stop": func() { require.Zero(t, p.w.Stop()) }, "settle": func() { p.w.settle() },
		"fill": func() { p.cache.Fill(slices.Concat(p.Gone, p.Kept)...) }, "await": func() { gone(t, p.cache, p.Gone...) },
	}
	switch verb, rest, _ := strings.Cut(step, " "); {
	case actions[step] != nil:
		actions[step]()
	case verb == "await": // with a limit, which a test does not judge
		gone(t, p.cache, p.Gone...)
	case verb == "store":
		key, value, _ := strings.Cut(rest, " ")
		p.cache.Store(key, value)
	case verb == "differs":
		key, value, _ := strings.Cut(rest, " ")
		lab.Await(t, step, func() error { now := p.cache.Value(key); return unless(now != value && now != "", "it is %q", now) })
	case verb == "redis":
		var words []any
		for word := range strings.FieldsSeq(rest) {
			words = append(words, word)
		}
		p.cache.(*lab.RedisCache).Nodes[0].Do(words...)
	case verb == "invalidator":
		*p.printed = p.w.run(0, strings.Fields(rest)...)
	case verb == "fails":
		*p.printed = p.w.run(1, strings.Fields(rest)...)
	case verb == "says":
		require.Contains(t, *p.printed, rest)
	default:
		return false
	}
	return true
}
