//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/invalidator/invalidator/e2e/lab"
)

func TestCanalGivesTheKeysOfTheDatabasesOwnLog(t *testing.T) {
	t.Parallel()
	db, feed := mysqlWithP(t, lab.NativePasswords), newFeed(t, "canal", 1)
	toTopic := fmt.Sprintf(`topic=%s
canal.mq.flatMessage=true
kafka.bootstrap.servers=%s
`, feed.topic, broker().Addr)
	// Canal prints a TIMESTAMP in the zone of its JVM, which must be that of the source.
	canal := lab.PrepareCanal(t, db, toTopic, "-Duser.timezone=Europe/Paris", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")()
	t.Cleanup(func() {
		if log := canal.Log(); t.Failed() {
			t.Log(log[max(len(log)-6000, 0):])
		}
	})

	tr := writeEveryType(t, db)
	got := replayed(t, feed.source(), tr.rules, "start")

	// Canal decodes all text as UTF-8, and so spoils one value.
	const latin1 = "32 VARCHAR(20) CHARSET latin1"
	tr.want.gaps[latin1] = []string{"incomplete"}
	tr.want.keys[latin1] = slices.DeleteFunc(tr.want.keys[latin1], func(key string) bool { return key == "32:1:Zoë" })
	assert.Equal(t, tr.want.gaps, got.gaps)
	assert.Equal(t, tr.want.keys, got.keys)
}
