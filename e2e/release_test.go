//go:build e2e

package e2e

import (
	"os/exec"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

var releasedBinary = sync.OnceValues(func() (string, bool) { return lab.BuildRelease(session) })

func TestStateOpensAcrossAnUpgradeAndARollback(t *testing.T) {
	t.Parallel()
	released, found := releasedBinary()
	if !found {
		t.Logf("commit %s is not at hand, so the golden files alone stand for it", lab.LastRelease)
		lab.Output(t, exec.Command("go", "-C", lab.Root(t), "test", "-run", "Version1", "./..."))
		return
	}
	for name, binaries := range map[string][2]string{"upgrade": {released, binary()}, "rollback": {binary(), released}} {
		t.Run(name, func(t *testing.T) {
			eachQueue(t, func(t *testing.T, queue lab.Map) { handOver(t, binaries[0], binaries[1], queue) })
		})
	}
}

// handOver has one binary store a checkpoint, column types, a gap, a refused key
// and, with Kafka, records that nobody has applied. The other must finish all of it.
func handOver(t *testing.T, writer, reader string, queue lab.Map) {
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	cache.Nodes[0].Do("acl", "setuser", "worker", "on", ">secret", "~p:1*", "+@all")
	config := settings(db.Source(), cache.Settings().With(lab.Map{"user": "worker", "password": "secret"}), ruleP).
		With(queue).With(lab.Map{"state_dir": lab.Dir(t)})
	first := newWorkerOf(t, writer, config)
	first.Start()
	cache.Fill("p:9", "p:10", "p:11", "p:12", "session:1")
	db.Exec("INSERT INTO p (id) VALUES (9); TRUNCATE p")
	first.settle()
	letters := first.parked("refused", "truncate")
	require.Zero(t, first.Stop())

	insert(db, 10, 10)
	if queue["kafka"] != nil {
		capture := newWorkerOf(t, writer, config, "--role", "capture")
		capture.Start()
		capture.reaches(1, "invalidator_changes_total")
		require.Zero(t, capture.Stop())
	}
	insert(db, 11, 11)
	before, err := first.stored()
	require.NoError(t, err)
	require.Equal(t, queue["kafka"] != nil, before.Caches[0].Backlog > 0)

	second := newWorkerOf(t, reader, config)
	opened, err := second.stored()
	require.NoError(t, err)
	require.Equal(t, before.Sources[0].Position, opened.Sources[0].Position)
	second.Start()
	gone(t, cache, "p:10", "p:11")
	require.Equal(t, letters, second.settle().DeadLetters)
	kept(t, cache, "p:9", "p:12")
	refused := letters[slices.IndexFunc(letters, func(l letter) bool { return l.Type == "refused" })]
	require.Contains(t, second.run(0, "dead-letters", "list", refused.ID), "p:9")

	cache.Nodes[0].Do("acl", "setuser", "worker", "~*")
	second.run(0, "dead-letters", "retry", refused.ID)
	require.Equal(t, []string{"p:12"}, cache.Present("p:9", "p:12"))
	second.run(0, "dead-letters", "retry")
	require.Equal(t, []string{"session:1"}, cache.Present("p:12", "session:1"))
	second.parked()
}
