//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/e2e/lab"
)

func behind(alias *lab.Alias, db *lab.MySQL) lab.Map {
	return db.Source().With(lab.Map{"address": alias.Addr})
}

func TestASwitchoverIsFollowedThoughTheOldPrimaryLivesOn(t *testing.T) {
	t.Parallel()
	old, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	next, alias := replicaOf(t, old, 0), lab.NewAlias(t, old.Addr)
	w := startWorker(t, settings(behind(alias, old), cache.Settings(),
		`[{name: r, table: p, lookup: {sql: "SELECT n AS found FROM p WHERE id = {id}"}, keys: ["p:{id}", "n:{found}"]}]`))
	clears(t, old, cache, 1, 1)
	catchUp(t, next, old)
	next.Exec("STOP REPLICA")
	alias.LeadTo(next.Addr)
	cache.Fill("p:2", "n:7")
	next.Exec("INSERT INTO p VALUES (2, 7)")
	gone(t, cache, "p:2", "n:7") // the lookup must have asked the new primary
	require.Empty(t, w.settle().DeadLetters)

	// The way back drops that write.
	alias.LeadTo(old.Addr)
	require.Contains(t, w.parked("history")[0].Reason, "lacks")
	clears(t, old, cache, 3, 3)
}

func TestASwitchoverOfMariaDBIsFollowedAndIsAGap(t *testing.T) {
	t.Parallel()
	old, next, cache := lab.StartMySQL(t, lab.MariaDB), lab.StartMySQL(t, lab.MariaDB, "--server-id=2"), redisThatKeeps(t, bystander, unchanged)
	for _, db := range []*lab.MySQL{old, next} {
		db.Exec("CREATE TABLE p (id INT PRIMARY KEY)")
	}
	alias := lab.NewAlias(t, old.Addr)
	w := startWorker(t, settings(behind(alias, old), cache.Settings(), ruleP))
	alias.LeadTo(next.Addr)
	w.parked("history")
	cache.Fill("p:1")
	require.NoError(t, mysqlTable(next).insert(1))
	gone(t, cache, "p:1")
}

func TestAFailoverThatLosesATransactionWhichWasReadIsAGap(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"unreadable", "unreadable, then a restart", "pending, then a restart"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
			next, alias := replicaOf(t, old, 0), lab.NewAlias(t, old.Addr)
			next.Exec("STOP REPLICA")
			w := startWorker(t, settings(behind(alias, old), cache.Settings(), ruleP).With(lab.Map{"delete_again_after": "1h", "shutdown_timeout": "1s"}))
			if strings.HasPrefix(name, "pending") {
				clears(t, old, cache, 1, 1)
			} else {
				commitUnseen(old, 1)
				w.logs("a logged commit is not readable yet")
			}
			restart := strings.HasSuffix(name, "restart")
			if restart {
				require.Zero(t, w.Stop())
			}
			alias.LeadTo(next.Addr)
			if restart {
				w.Start()
			}
			require.Contains(t, w.parked("history")[0].Reason, "lacks")
			clears(t, next, cache, 2, 2)
		})
	}
}

func TestReplicasAreNotAwaitedForATransactionThatAFailoverLost(t *testing.T) {
	t.Parallel()
	old, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	next, link := replicaOf(t, old, 0), lab.NewLink(t, old.Addr)
	next.Exec("STOP REPLICA")
	w := startWorker(t, settings(old.Source().With(lab.Map{"address": link.Addr, "wait_for_replicas": next.Addr}), cache.Settings(), ruleP))
	clears(t, old, cache, 1, 1)
	link.LeadTo(next.Addr)
	w.parked("history")
	clears(t, next, cache, 2, 2)
	lab.Await(t, "the checkpoint to reach the new primary", func() error {
		s, err := w.stored()
		return cmp.Or(err, unless(err == nil && strings.Contains(s.Sources[0].Position, next.Text("SELECT @@server_uuid")), "%+v", s))
	})
}

func TestAReplicaThatLogsNoReplicatedWriteIsRefused(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *lab.MySQL{
		"log_replica_updates": func(t *testing.T) *lab.MySQL { return replicaOf(t, mysqlWithP(t), 0, "--log-replica-updates=OFF") },
		"log_slave_updates": func(t *testing.T) *lab.MySQL {
			primary, replica := lab.StartMySQL(t, lab.MariaDB), lab.StartMySQL(t, lab.MariaDB, "--server-id=2")
			replica.Exec(fmt.Sprintf("CHANGE MASTER TO MASTER_HOST='127.0.0.1', MASTER_PORT=%s, MASTER_USER='%s', MASTER_PASSWORD='%s'; START SLAVE", primary.Port, lab.User, lab.Password))
			primary.Exec("CREATE TABLE p (id INT PRIMARY KEY)")
			replica.AwaitText("0", "SELECT COUNT(*) FROM p")
			return replica
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			replica, cache := start(t), redisThatKeeps(t, bystander, unchanged)
			w := newWorker(t, settings(replica.Source(), cache.Settings(), ruleP))
			require.Contains(t, w.run(1, "check"), name+" is OFF")
			w.Launch()
			w.shows("sources.0.error", name+" is OFF")
			require.Error(t, w.Ready())

			// Once it is promoted, the setting does no harm.
			replica.Exec("STOP REPLICA")
			w.AwaitReady()
			w.run(0, "check")
			require.Empty(t, w.settle().DeadLetters)
			replica.Exec("START REPLICA")
			require.Contains(t, w.parked("history")[0].Reason, name)
		})
	}
}

func TestAFilterThatHidesATableIsAGapWhenItComesAndWhenItGoes(t *testing.T) {
	t.Parallel()
	primary, cache := mysqlWithP(t), redisThatKeeps(t, bystander)
	primary.Exec("CREATE TABLE q_1 (id INT PRIMARY KEY)")
	replica := replicaOf(t, primary, 0)
	filter := func(text string) {
		replica.Exec("STOP REPLICA SQL_THREAD; CHANGE REPLICATION FILTER " + text + "; START REPLICA SQL_THREAD")
	}
	filter("REPLICATE_IGNORE_TABLE = (t.unwatched)")
	w := startWorker(t, settings(replica.Source(), cache.Settings(), `[{name: r, table: p, keys: ["p:{id}"]}, {name: q, table: "q_*", keys: ["q:{id}"]}]`))
	w.run(0, "check")

	filter("REPLICATE_WILD_IGNORE_TABLE = ('t.q%')")
	require.Equal(t, "q", w.parked("history")[0].Rule)
	w.shows("sources.0.problems", "t.q_1")
	require.Contains(t, w.run(1, "check"), "t.q_1 is missing from the log")
	clears(t, primary, cache, 1, 1)
	w.run(0, "dead-letters", "retry")

	require.Zero(t, w.Stop())
	filter("REPLICATE_WILD_IGNORE_TABLE = ()")
	w.Start()
	require.Len(t, w.parked("history"), 1)
	w.run(0, "check")
}

func TestABinlogFilterThatHidesEveryTableIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorker(t, settings(mysqlWithP(t, "--binlog-do-db=other").Source(), redisThatKeeps(t, bystander, unchanged).Settings(), ruleP))
	require.Contains(t, w.run(1, "check"), "t.p is missing from the log")
	w.Launch()
	w.shows("sources.0.error", "binlog-do-db")
	require.Error(t, w.Ready())
}

func TestTransactionsThatWereNeverLoggedAreAGap(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP))
	restore := func(set string) { db.Exec("SET GLOBAL gtid_purged = ?", "+aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:"+set) }
	restore("1-5")
	require.Contains(t, w.parked("history")[0].Reason, "aaaa:1-5")
	w.settle()
	w.becomes(0, "invalidator_source_lag_seconds")
	w.run(0, "dead-letters", "retry")

	require.Zero(t, w.Stop())
	restore("6-9")
	w.Start()
	require.Contains(t, w.parked("history")[0].Reason, "aaaa:6-9")
	w.run(0, "dead-letters", "retry")
	clears(t, db, cache, 1, 1)
	require.Empty(t, w.settle().DeadLetters)
	for _, from := range []string{"1h", "binlog.000001:4"} {
		require.Contains(t, w.run(0, "replay", "--from", from), "1 change, 1 key, 0 gaps")
	}
}

func TestARuleThatCanSeeNoChangeShowsInStatus(t *testing.T) {
	t.Parallel()
	db, mongo, cache := mysqlWithP(t), lab.StartMongo(t, 1), redisThatKeeps(t, bystander, unchanged)
	db.Exec("CREATE VIEW v AS SELECT * FROM p")
	mongo.Exec(`{"create": "series", "timeseries": {"timeField": "at"}}`)
	w := startWorker(t, lab.Map{
		"sources": lab.Map{"a": db.Source(), "b": mongo.Source()}, "caches": lab.Map{"cache": cache.Settings()},
		"rules": parse(`[{name: v, source: a, table: [v, later], keys: ["v:{id}"]}, {name: s, source: b, collection: t.series, keys: ["s:{_id}"]}]`),
	})
	w.shows("sources.0.problems", "t.v is a view")
	w.shows("sources.0.problems", "t.later does not exist")
	w.shows("sources.1.problems", "t.series is a timeseries")

	db.Exec("DROP VIEW v; CREATE TABLE v (id INT); CREATE TABLE later (id INT)")
	mongo.Exec(`{"drop": "series"}`)
	mongo.Exec(`{"create": "series"}`)
	w.shows("sources.0.problems", "")
	w.shows("sources.1.problems", "")
	db.Exec("DROP TABLE later")
	w.shows("sources.0.problems", "t.later does not exist")
}

func TestACollectionThatAClusterMovesIsNoGap(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartShardedMongo(t), redisThatKeeps(t, bystander, unchanged)
	u := mongoTable(db)
	require.NoError(t, u.insert(0))
	id := func() string {
		return db.Exec(`{"listCollections": 1, "filter": {"name": "u"}}`).Lookup("cursor", "firstBatch", "0", "info", "uuid").String()
	}
	other := func() string {
		config := db.DB.Client().Database("config")
		home, err := config.Collection("databases").FindOne(t.Context(), bson.M{"_id": "t"}).Raw()
		require.NoError(t, err)
		shard, err := config.Collection("shards").FindOne(t.Context(), bson.M{"_id": bson.M{"$ne": home.Lookup("primary")}}).Raw()
		require.NoError(t, err)
		return shard.Lookup("_id").StringValue()
	}
	w := startWorker(t, settings(u.source, cache.Settings(), u.rules))
	for n, command := range []string{
		`{"movePrimary": "t", "to": "` + other() + `"}`,
		`{"shardCollection": "t.u", "key": {"_id": 1}}`,
		`{"reshardCollection": "t.u", "key": {"_id": "hashed"}, "numInitialChunks": 1}`,
	} {
		before := id()
		db.Admin(command)
		require.Equal(t, strings.HasPrefix(command, `{"shardCollection"`), before == id(), command)
		require.Zero(t, w.Stop())
		key := fmt.Sprint("p:", n+1)
		cache.Fill(key)
		require.NoError(t, u.insert(n+1))
		w.Start()
		gone(t, cache, key)
	}
	cache.Fill("p:9")
	require.NoError(t, u.insert(9))
	gone(t, cache, "p:9")
	require.Zero(t, w.Stop())
	require.Contains(t, w.run(0, "status"), "no dead letters")
}
