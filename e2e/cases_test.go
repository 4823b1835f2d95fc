//go:build e2e

package e2e

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/invalidator/invalidator/e2e/lab"
)

var caseFiles = flag.String("cases", "testdata/cases/*.yaml", "the `files` of the cases; those that the step events names lie in ../events from them")

// A scenario is one case of testdata/cases, which CONTRIBUTING.md describes.
type scenario struct {
	Name, Source, Cache string
	Not                 []string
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

func TestCases(t *testing.T) {
	t.Parallel()
	for _, s := range scenarios(t) {
		t.Run(s.Name, func(t *testing.T) {
			eachQueue(t, func(t *testing.T, queue lab.Map) { s.run(t, lab.MySQL84, queue) })
		})
	}
}

func TestCasesOnOtherServers(t *testing.T) {
	t.Parallel()
	for name, program := range map[string]lab.Program{"mariadb": lab.MariaDB, "mysql-8.0": lab.MySQL80} {
		for _, s := range scenarios(t) {
			if (s.Source == "mysql" || s.Source == "mysql-stock") && !slices.Contains(s.Not, name) {
				t.Run(name+"/"+s.Name, func(t *testing.T) { t.Parallel(); s.run(t, program, lab.Map{}) })
			}
		}
	}
}

// database starts the source, and returns its settings and a way to run its commands.
func (s scenario) database(t *testing.T, program lab.Program) (lab.Map, func(string)) {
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
	db := lab.StartMySQL(t, program, flags...)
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

func (s scenario) run(t *testing.T, program lab.Program, queue lab.Map) {
	source, execute := s.database(t, program)
	var cache lab.Cache
	if s.Cache == "memcached" {
		cache = lab.StartMemcached(t, 3)
	} else {
		cache = lab.StartRedis(t, lab.Redis)
	}
	for _, command := range s.Setup {
		execute(command)
	}
	w := startWorker(t, settings(source.With(s.SourceSettings), cache.Settings(), "").With(lab.Map{"rules": s.Rules}).With(s.Settings).With(queue))
	fill := func() { cache.Fill(slices.Concat(s.Gone, s.Kept)...) }
	actions := map[string]func(){
		"kill": w.Kill, "start": w.Start, "fill": fill, "await": func() { gone(t, cache, s.Gone...) },
		"stop": func() { require.Zero(t, w.Stop()) }, "settle": func() { w.settle() },
	}
	fill()
	for _, step := range s.Steps {
		switch verb, rest, _ := strings.Cut(step, " "); {
		case actions[step] != nil:
			actions[step]()
		case verb == "sleep":
			d, err := time.ParseDuration(rest)
			require.NoError(t, err)
			time.Sleep(d)
		case verb == "store":
			key, value, _ := strings.Cut(rest, " ")
			cache.Store(key, value)
		case verb == "differs":
			key, value, _ := strings.Cut(rest, " ")
			lab.Await(t, step, func() error { now := cache.Value(key); return unless(now != value && now != "", "it is %q", now) })
		case verb == "redis":
			var words []any
			for word := range strings.FieldsSeq(rest) {
				words = append(words, word)
			}
			cache.(*lab.RedisCache).Nodes[0].Do(words...)
		case verb == "invalidator":
			w.run(0, strings.Fields(rest)...)
		default:
			execute(step)
		}
	}
	gone(t, cache, s.Gone...)
	w.settle()
	w.parked(s.Parked...)
	kept(t, cache, s.Kept...)
	require.Zero(t, w.Stop())
}
