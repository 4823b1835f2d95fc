//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/e2e/lab"
)

func TestASourceThatIsAReplicaShowsItsOwnLagAndItsPromotion(t *testing.T) {
	t.Parallel()
	primary, cache := mysqlWithP(t), redisThatKeeps(t, bystander)
	replica := replicaOf(t, primary, 0)
	replica.Exec("SET GLOBAL read_only = ON")
	w := startWorker(t, settings(replica.Source(), cache.Settings(), ruleP).With(defaults).With(lab.Map{"ignore_gaps": "start"}))
	clears(t, primary, cache, 1, 1)

	replica.Exec("STOP REPLICA")
	w.shows("problems", "replication has stopped")
	w.reaches(4, "invalidator_source_lag_seconds")
	require.Contains(t, w.run(1, "check"), "START REPLICA")
	cache.Fill(unchanged, "p:2")
	insert(primary, 2, 2)
	replica.Exec("START REPLICA")
	gone(t, cache, "p:2")
	w.shows(`problems.#(what%"*replication*")`, "")
	w.settle()
	kept(t, cache, unchanged)

	replica.Exec("STOP REPLICA")
	insert(primary, 3, 3)
	cache.Fill("p:3")
	replica.Exec("SET GLOBAL read_only = OFF")
	gone(t, cache, "p:3")
	w.logs("has been promoted")
	w.shows(`problems.#(what%"*replication*")`, "")
}

func TestDeletesAreRepeatedForAStandbyThatTheFileDoesNotList(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartPostgres(t, lab.PostgreSQL), redisThatKeeps(t, bystander)
	db.Exec("CREATE TABLE p (id int PRIMARY KEY); CREATE PUBLICATION invalidator FOR TABLE p")
	lagging := db.StartStandby("lagging")
	db.StartStandby("delayed", "recovery_min_apply_delay=1h")
	db.Becomes("2", "SELECT count(*) FROM pg_stat_replication")
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(defaults).With(lab.Map{"ignore_gaps": "start"}))
	keeps(t, cache, unchanged)
	require.Contains(t, w.run(0, "check"), "GRANT pg_read_all_stats")
	require.Zero(t, w.Stop())
	db.Exec("GRANT pg_read_all_stats TO " + lab.User)
	require.NotContains(t, w.run(0, "check"), "standbys")
	w.Start()

	lagging.Exec("SELECT pg_wal_replay_pause()")
	lagging.Becomes("paused", "SELECT pg_get_wal_replay_pause_state()")
	db.Exec("INSERT INTO p VALUES (1)")
	w.reaches(3, "invalidator_deletes_total", `pass="again"`)
	require.Empty(t, w.settle().DeadLetters, "neither standby holds the checkpoint")
	cache.Fill("p:1")
	lagging.Exec("SELECT pg_wal_replay_resume()")
	gone(t, cache, "p:1")
}

func TestDeletesAreRepeatedForASecondaryByDefault(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMongo(t, 3), redisThatKeeps(t, bystander)
	u := mongoTable(db)
	w := startWorker(t, settings(u.source, cache.Settings(), u.rules).With(defaults).With(lab.Map{"ignore_gaps": "start"}))
	keeps(t, cache, unchanged)
	primary, err := db.Primary()
	require.NoError(t, err)
	admin := db.Direct(db.Nodes[(slices.Index(db.Nodes, primary)+1)%3]).Database("admin")
	require.NoError(t, admin.RunCommand(t.Context(), bson.D{{Key: "fsync", Value: 1}, {Key: "lock", Value: true}}).Err())
	require.NoError(t, u.insert(1))
	w.reaches(3, "invalidator_deletes_total", `pass="again"`)
	cache.Fill("p:1")
	require.NoError(t, admin.RunCommand(t.Context(), bson.M{"fsyncUnlock": 1}).Err())
	gone(t, cache, "p:1")

	// A primary that is stopped cleanly hands over with nothing lost, so the key of unchanged stays.
	db.Admin(`{"setParameter": 1, "shutdownTimeoutMillisForSignaledShutdown": 5000}`)
	primary.Signal(syscall.SIGTERM)
	primary.Wait()
	lab.Await(t, "the checkpoint to name another primary", func() error {
		return unless(!strings.Contains(read(t, w.Path("invalidator-state/checkpoints/source.db.json")), `"host":"`+primary.Addr), "it does not")
	})
	require.NotContains(t, w.Log(), "kind=history")
}

func TestAMongoDBThatRefusesServerStatusInItsOwnWayIsStillRead(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMongo(t, 1, "--setParameter=enableTestCommands=1"), redisThatKeeps(t, bystander, unchanged)
	db.Admin(`{"configureFailPoint": "failCommand", "mode": "alwaysOn", "data": {"failCommands": ["serverStatus"], "errorCode": 8000}}`)
	u := mongoTable(db)
	w := startWorker(t, settings(u.source, cache.Settings(), u.rules))
	require.Contains(t, w.run(0, "check"), "may not run serverStatus")
	cache.Fill("p:1")
	require.NoError(t, u.insert(1))
	gone(t, cache, "p:1")
}
