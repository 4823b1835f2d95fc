//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

func TestTheTutorialRunsAsItStands(t *testing.T) {
	t.Parallel()
	c, db, cache := startCluster(t), lab.StartMySQL(t, lab.MySQL84), lab.StartRedis(t, lab.Redis)
	script := "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n"
	for _, commands := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(read(t, "../docs/tutorial.md"), -1) {
		script += commands[1]
	}
	path := []string{filepath.Dir(binary())}
	for _, tool := range []*exec.Cmd{lab.MySQLClient.Command(t, "mysql"), lab.Redis.Command(t, "redis-cli"), c.command("helm")} {
		path = append(path, filepath.Dir(tool.Path))
	}
	chartDir, err := filepath.Abs(chart)
	require.NoError(t, err)
	shell := exec.Command("timeout", "240", "bash", "-euxo", "pipefail", "-c", script)
	shell.Dir = t.TempDir()
	shell.Env = c.command("helm").Env
	shell.Env = append(shell.Env, "PATH="+strings.Join(append(path, os.Getenv("PATH")), ":"), "CHART="+chartDir,
		"MYSQL_TCP_PORT="+db.Port, "REDIS_PORT="+cache.Nodes[0].Port, "INVALIDATOR_HTTP_LISTEN="+lab.Loopback(lab.Port(t)))
	lab.Output(t, shell)
	require.Empty(t, cache.Present("product:1", "product:2", "product:3"))
	require.Contains(t, c.kubectl("get", "configmaps,secrets", "-o", "name"), "invalidator")
}
