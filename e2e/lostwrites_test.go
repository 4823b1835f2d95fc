//go:build e2e

package e2e

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/invalidator/invalidator/e2e/lab"
)

func TestAMongoElectionIsAGapOnlyIfWritesMayHaveBeenRolledBack(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMongoWithArbiter(t), redisThatKeeps(t, bystander, unchanged)
	u := mongoTable(db)
	w := startWorker(t, settings(lab.Map{"type": "mongodb", "uri": db.URI + "&readConcernLevel=local"}, cache.Settings(), u.rules))
	follows := func(primary *lab.Process) {
		lab.Await(t, "the checkpoint to name the primary", func() error {
			return unless(strings.Contains(read(t, w.Path("invalidator-state/checkpoints/source.db.json")), `"host":"`+primary.Addr), "it does not")
		})
	}
	first, err := db.Primary()
	require.NoError(t, err)
	second := db.Nodes[1-slices.Index(db.Nodes, first)]
	follows(first)
	db.Exec(`{"insert": "unwatched", "documents": [{}], "writeConcern": {"w": 2}}`)
	admin := db.Direct(first).Database("admin")
	lab.Await(t, "the primary to step down, which it refuses until the secondary has caught up", func() error {
		return admin.RunCommand(t.Context(), bson.D{{Key: "replSetStepDown", Value: 6}, {Key: "secondaryCatchUpPeriodSecs", Value: 5}}).Err()
	})
	follows(second)
	w.parked()

	first.Kill()
	db.Exec(`{"insert": "u", "documents": [{"_id": 1}], "writeConcern": {"w": 1, "j": true}}`)
	second.Kill()
	first.Start()
	lab.Await(t, "an election", func() error { _, err := db.Primary(); return err })
	second.Start()
	w.parked("history")
	require.ErrorIs(t, db.DB.Collection("u").FindOne(t.Context(), bson.M{"_id": 1}).Err(), mongo.ErrNoDocuments)
}

func TestMongoFilesThatArePutBackAreAGapAndACleanRestartIsNone(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMongo(t, 1), redisThatKeeps(t, bystander, unchanged)
	u, node := mongoTable(db), db.Nodes[0]
	w := startWorker(t, settings(u.source, cache.Settings(), u.rules))
	clearsOne := func(id int) {
		cache.Fill(keysP(id, id)...)
		lab.Await(t, "a write", func() error { return u.insert(id) })
		gone(t, cache, keysP(id, id)...)
		w.settle()
	}
	node.Stop()
	require.NoError(t, os.CopyFS(node.Path("backup"), os.DirFS(node.Path("data"))))
	node.Start()
	clearsOne(1)
	w.parked()

	node.Stop()
	require.NoError(t, errors.Join(os.RemoveAll(node.Path("data")), os.Rename(node.Path("backup"), node.Path("data"))))
	node.Start()
	w.parked("history")
	clearsOne(2)
}

func TestAFailoverBetweenMariaDBsThatLookAlikeIsAGap(t *testing.T) {
	t.Parallel()
	first, second, cache := lab.StartMySQL(t, lab.MariaDB), lab.StartMySQL(t, lab.MariaDB), redisThatKeeps(t, bystander, unchanged)
	both := []*lab.MySQL{first, second}
	each(both, func(db *lab.MySQL) { db.Exec("CREATE TABLE p (id INT PRIMARY KEY)") })
	each(both, func(db *lab.MySQL) { db.InSession("SET timestamp = 1800000000", "RESET MASTER") })
	link := lab.NewLink(t, first.Addr)
	w := startWorker(t, settings(first.Source().With(lab.Map{"address": link.Addr}), cache.Settings(), ruleP))
	cache.Fill("p:1")
	first.Exec("INSERT INTO p VALUES (1)")
	second.Exec("INSERT INTO p VALUES (2)")
	gone(t, cache, "p:1")
	w.settle()
	link.LeadTo(second.Addr)
	require.Contains(t, w.parked("history")[0].Reason, "the position belongs to the server")
}

func TestWithoutGTIDsTheWorkerWaitsForACommitThatSemiSyncHolds(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ held, then string }{
		"an update":             {"UPDATE c SET n = 1", ""},
		"the insert of a child": {"INSERT INTO c VALUES (11, 1, 0)", "DELETE FROM p"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cache := lab.StartMySQL(t, lab.MySQL84), redisThatKeeps(t, bystander, unchanged)
			db.Exec(`CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE c (id INT PRIMARY KEY, p INT, n INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
				INSERT INTO p VALUES (1); INSERT INTO c VALUES (10, 1, 0)`)
			w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: t.c, keys: ["c:{id}"]}]`))
			w.settle()
			committed := holdCommit(db, c.held)
			time.Sleep(5 * time.Second) // past the last repeat, and several snapshots
			key := map[bool]string{true: "c:10", false: "c:11"}[c.then == ""]
			cache.Fill(key)
			db.Exec("SET GLOBAL rpl_semi_sync_source_enabled = OFF")
			require.NoError(t, <-committed)
			gone(t, cache, key)
			if c.then != "" {
				w.settle()
				cache.Fill(key)
				db.Exec(c.then)
				gone(t, cache, key)
			}
			w.parked()
		})
	}
}

func TestADumpThatIsRestoredOutsideTheLogIsAGap(t *testing.T) {
	t.Parallel()
	for name, program := range map[string]lab.Program{"mysql": lab.MySQL84, "mariadb": lab.MariaDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cache := lab.StartMySQL(t, program), redisThatKeeps(t, bystander)
			db.Exec("CREATE TABLE p (id INT PRIMARY KEY, n INT)")
			w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP))
			inALaterSecond := func(statements ...string) {
				db.AwaitText("1", "SELECT NOW() > CREATE_TIME FROM information_schema.TABLES WHERE TABLE_NAME = 'p'")
				db.InSession(statements...)
			}
			for _, logged := range []string{"OPTIMIZE TABLE p", "CREATE INDEX n ON p (n)", "ALTER TABLE p FORCE"} {
				inALaterSecond(logged)
			}
			require.Zero(t, w.Stop())
			w.Start()
			require.Empty(t, w.settle().DeadLetters)

			restore := []string{"SET sql_log_bin = 0", "DROP TABLE p", "CREATE TABLE p (id INT PRIMARY KEY, n INT)", "SET sql_log_bin = 1"}
			inALaterSecond(restore...)
			require.Contains(t, w.parked("history")[0].Reason, "outside the log")
			w.run(0, "dead-letters", "retry")
			db.Exec("INSERT INTO p VALUES (1, 1)")
			w.settle()
			require.Zero(t, w.Stop())
			inALaterSecond(restore...)
			w.Start()
			w.parked("history")
		})
	}
}
