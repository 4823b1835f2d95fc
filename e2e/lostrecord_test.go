//go:build e2e

package e2e

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/status"
)

func TestUnreadableRecordsPastTheCapAreAGapThatARetryResolves(t *testing.T) {
	t.Parallel()
	db, cache, queue := mysqlWithP(t), lab.StartRedis(t, lab.Redis), onKafka(t)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue))
	cache.Fill("p:1", "session:1")
	produce(t, topicOf(queue, "invalidations"), 0, slices.Repeat([]string{"junk"}, 3000)...)
	var gap status.Letter
	counted := 0
	for _, l := range w.settle().DeadLetters {
		counted += l.Count
		if l.Type == "gap" {
			gap = l
		}
	}
	require.Equal(t, 3000, counted)
	require.Equal(t, "r", gap.Rule)
	w.run(0, "dead-letters", "retry", gap.ID)
	require.Equal(t, []string{"session:1"}, cache.Present("p:1", "session:1"))
}

func TestStateThatCannotBeSavedShowsInStatus(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
		w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue))
		mend := spoil(t, w, queue, "checkpoints")
		clears(t, db, cache, 1, 1)
		w.shows("sources.0.error", "checkpoint cannot be saved")
		w.reaches(3, "invalidator_source_lag_seconds")
		mend()
		w.shows("sources.0.error", "")
		w.becomes(0, "invalidator_source_lag_seconds")

		mend = spoil(t, w, queue, "dead-letters")
		db.Exec("TRUNCATE p")
		w.shows("queue_error", "dead letters cannot be stored")
		mend()
		w.parked("truncate")
		w.shows("queue_error", "")
	})
}

func TestLostTopicsAreAGapThoughTheWorkerDiesBeforeItIsStored(t *testing.T) {
	t.Parallel()
	db, cache, queue := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged), onKafka(t)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue).With(noGapIgnored))
	clears(t, db, cache, 1, 1)
	w.settle()
	require.Zero(t, w.Stop())
	cache.Fill("p:2")
	deleteTopic(t, topicOf(queue, "checkpoints"))
	configureTopic(t, topicOf(queue, "dead-letters"), map[string]string{"max.message.bytes": "1"})
	w.Launch()
	w.logs("cannot store dead letters")
	w.Kill()
	configureTopic(t, topicOf(queue, "dead-letters"), map[string]string{"max.message.bytes": "1048588"})
	w.Start()
	w.parked("start")
}

// spoil makes a store refuse writes, and keeps what it holds, since a loss of that would be a gap.
// Root may write anywhere, so a file stands in the place of the directory.
func spoil(t *testing.T, w worker, queue lab.Map, store string) (mend func()) {
	if queue["kafka"] != nil {
		configureTopic(t, topicOf(queue, store), map[string]string{"max.message.bytes": "1"})
		return func() { configureTopic(t, topicOf(queue, store), map[string]string{"max.message.bytes": "1048588"}) }
	}
	dir := w.Path("invalidator-state/" + store)
	swap := func() {
		w.Signal(syscall.SIGSTOP)
		defer w.Signal(syscall.SIGCONT)
		require.NoError(t, errors.Join(os.Rename(dir, dir+".swap"), os.Rename(dir+".aside", dir), os.Rename(dir+".swap", dir+".aside")))
	}
	require.NoError(t, os.WriteFile(dir+".aside", nil, 0o600))
	swap()
	return swap
}
