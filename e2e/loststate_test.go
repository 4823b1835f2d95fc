//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

func TestStateThatIsLostIsAGap(t *testing.T) {
	t.Parallel()
	db := mysqlWithP(t)
	remove := func(path string) func(worker, lab.Map) {
		return func(w worker, _ lab.Map) { require.NoError(w.t, os.RemoveAll(w.Path("invalidator-state/"+path))) }
	}
	for name, c := range map[string]struct {
		queue lab.Map
		lose  func(w worker, config lab.Map)
		kind  string
	}{
		"state_dir":        {nil, remove(""), "start"},
		"a checkpoint":     {nil, remove("checkpoints/source.db.json"), "start"},
		"the checkpoints":  {nil, remove("checkpoints"), "start"},
		"the dead letters": {nil, remove("dead-letters"), "history"},
		"the log":          {nil, remove("log"), "history"},
		"their topic":      {onKafka(t), func(w worker, config lab.Map) { deleteTopic(w.t, fmt.Sprint(config["name"], ".dead-letters")) }, "history"},
		"a chart gains kafka": {lab.Map{"name": onKafka(t)["name"]}, func(w worker, config lab.Map) {
			remove("")(w, config)
			w.Configure(config.With(lab.Map{"kafka": broker().Settings()}))
		}, "start"},
		"a chart loses kafka": {onKafka(t), func(w worker, config lab.Map) {
			remove("")(w, config)
			delete(config, "kafka")
			w.Configure(config)
		}, "start"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cache := lab.StartRedis(t, lab.Redis)
			config := settings(db.Source(), cache.Settings(), ruleP).With(c.queue).With(noGapIgnored)
			w := startWorker(t, config)
			cache.Fill("p:1", bystander)
			require.Empty(t, w.settle().DeadLetters)
			require.Zero(t, w.Stop())
			c.lose(w, config)
			w.Start()
			w.parked(c.kind)
			kept(t, cache, "p:1", bystander)
		})
	}
}

// noGapIgnored has the gap of a start parked like any other.
var noGapIgnored = lab.Map{"ignore_gaps": []string{}}

func TestStateThatIsRemovedUnderARunningWorkerIsAGap(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), redisThatKeeps(t, bystander)
		w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue))
		db.Exec("TRUNCATE p")
		w.parked("truncate")
		clears(t, db, cache, 1, 1)
		w.settle()
		time.Sleep(2 * time.Second) // it looks at its stores once a second
		if queue["kafka"] == nil {
			require.NoError(t, os.Rename(w.Path("invalidator-state"), w.Path("removed")))
		} else {
			deleteTopic(t, fmt.Sprint(queue["name"], ".dead-letters"))
		}
		w.parked("history")
		w.settle() // a change before its new position would be left to the gap
		clears(t, db, cache, 2, 2)
		w.settle()
		w.Kill()
		cache.Fill("p:3", "p:4")
		insert(db, 3, 3)
		w.Start()
		gone(t, cache, "p:3")
		w.run(0, "dead-letters", "retry")
		gone(t, cache, "p:4")
	})
}
