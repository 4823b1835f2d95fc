//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/cacheaside"
	"github.com/invalidator/invalidator/e2e/lab"
)

// block returns the nth block of code in a language from a page of the manual.
func block(t *testing.T, page, language string, n int) string {
	blocks := regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(read(t, "../docs/"+page), -1)
	require.Greater(t, len(blocks), n)
	return blocks[n][1]
}

func TestTheRecipesForLeasesBeatAReaderThatIsLaterThanTheLastRepeat(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	w, port := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(defaults)), cache.Nodes[0].Port
	joined := func(t *testing.T, language, reader string) string {
		return lab.NewProcess(t).Write(reader, block(t, "leases.md", language, 0)+"\n"+read(t, "testdata/leases/"+reader))
	}
	for id, reader := range []struct {
		name    string
		command func(t *testing.T) *exec.Cmd
	}{
		{"redis-py", func(t *testing.T) *exec.Cmd { return lab.Django.Python(t, joined(t, "python", "reader.py"), port) }},
		{"ioredis", func(t *testing.T) *exec.Cmd {
			cmd := exec.Command("node", joined(t, "js", "reader.js"), port)
			cmd.Env = append(os.Environ(), "NODE_PATH="+filepath.Join(lab.IORedis.Dir(t), "node_modules"))
			return cmd
		}},
		{"Spring Data Redis", func(t *testing.T) *exec.Cmd {
			classes := lab.NewProcess(t)
			path := filepath.Join(lab.Spring.Dir(t), "lib", "*") + ":" + classes.Dir
			lab.Output(t, exec.Command("javac", "-cp", path, "-d", classes.Dir, classes.Write("LeasedCache.java", block(t, "leases.md", "java", 0)), "testdata/leases/Reader.java"))
			return exec.Command("java", "-XX:TieredStopAtLevel=1", "-cp", path, "Reader", port)
		}},
	} {
		t.Run(reader.name, func(t *testing.T) {
			t.Parallel()
			cmd, key := reader.command(t), fmt.Sprint("p:", id)
			input, err := cmd.StdinPipe()
			require.NoError(t, err)
			printed, err := cmd.StdoutPipe()
			require.NoError(t, err)
			cmd.Stderr = t.Output()
			require.NoError(t, cmd.Start())
			defer func() { assert.NoError(t, errors.Join(input.Close(), cmd.Wait())) }()
			lines := bufio.NewScanner(printed)
			say := func(line, answer string) {
				t.Helper()
				fmt.Fprintln(input, line)
				lines.Scan()
				require.Equal(t, answer, lines.Text())
			}

			cache.Store(key, "of an older program")
			say(key, "loading")
			insert(db, id, id)
			worker{w.Worker, t}.settle()
			say("old", "got old")
			say(key, "loading")
			say("new", "got new")
			say(key, "got new")
			say("no:"+key, "loading")
			say("", "got nothing")
			say("no:"+key, "got nothing")

			shared, err := cacheaside.New[string](cacheaside.Redis(cache.Client), cacheaside.Options{}).Get(t.Context(), key, func(context.Context) (string, error) { return "loaded", nil })
			require.NoError(t, err)
			require.Equal(t, "new", shared)
		})
	}
}
