//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/e2e/lab"
)

func TestAReplicaSetThatLosesItsPrimaryLosesNoKey(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMongo(t, 3), redisThatKeeps(t, bystander, unchanged)
	u := mongoTable(db)
	w := startWorker(t, settings(u.source, cache.Settings(), u.rules))
	stop := keepWriting(t, u, cache)
	w.reaches(50, "invalidator_changes_total")
	primary, err := db.Primary()
	require.NoError(t, err)
	primary.Kill()
	w.reaches(w.Metric("invalidator_changes_total")+100, "invalidator_changes_total")
	gone(t, cache, stop()...)
	w.parked("history") // readers may have seen a write that only it had
}

func TestAShardedClusterLosesNoKey(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartShardedMongo(t), redisThatKeeps(t, bystander, unchanged)
	db.Admin(`{"shardCollection": "t.u", "key": {"_id": "hashed"}}`)
	u := mongoTable(db)
	w := startWorker(t, settings(u.source, cache.Settings(), u.rules))
	stop := keepWriting(t, u, cache)
	w.reaches(50, "invalidator_changes_total")
	w.Kill()
	w.Start()
	w.reaches(100, "invalidator_changes_total")
	gone(t, cache, stop()...)
	shards, err := db.Exec(`{"collStats": "u"}`).Lookup("shards").Document().Values()
	require.NoError(t, err)
	require.Len(t, shards, 2)
	for _, shard := range shards {
		require.Positive(t, shard.Document().Lookup("count").AsInt64())
	}
	w.parked()
	w.run(0, "replay", "--from", "2s")
}

func TestMongoTransactionsAndHugeDocuments(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMongo(t, 1), lab.StartRedis(t, lab.Redis)
	db.Exec(`{"create": "u", "changeStreamPreAndPostImages": {"enabled": true}}`)
	w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, collection: t.u, keys: ["p:{n}", "id:{_id}", "big:{big|md5}"]}]`))
	u := db.DB.Collection("u")
	cache.Fill(keysP(1, 5)...)
	tx, err := db.DB.Client().StartSession()
	require.NoError(t, err)
	defer tx.EndSession(t.Context())
	for n, outcome := range map[int]error{1: nil, 3: context.Canceled} {
		_, err = tx.WithTransaction(t.Context(), func(ctx context.Context) (any, error) {
			_, err := u.InsertMany(ctx, []bson.M{{"n": n}, {"n": n + 1}})
			return nil, cmp.Or(err, outcome)
		})
		require.ErrorIs(t, err, outcome)
	}

	// Both images of this would not fit one event, but for the projection.
	_, err = u.InsertOne(t.Context(), bson.M{"_id": 1, "unused": strings.Repeat("x", 9<<20)})
	require.NoError(t, err)
	db.Exec(`{"update": "u", "updates": [{"q": {"_id": 1}, "u": {"$set": {"n": 5}}}]}`)
	gone(t, cache, "p:1", "p:2", "p:5")
	require.Empty(t, w.settle().DeadLetters)
	kept(t, cache, "p:3", "p:4")

	// These do not fit even so. What the id names still goes, and so does what follows.
	_, err = u.InsertOne(t.Context(), bson.M{"_id": 2, "big": strings.Repeat("x", 9<<20)})
	require.NoError(t, err)
	w.settle()
	cache.Fill("id:2", "p:7")
	db.Exec(`{"update": "u", "updates": [{"q": {"_id": 2}, "u": {"$set": {"n": 6}}}]}`)
	db.Exec(`{"insert": "u", "documents": [{"n": 7}]}`)
	gone(t, cache, "id:2", "p:7")
	w.parked("incomplete")
}

func TestMongoResumesUnderOtherRulesAndAfterAFreeze(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMongo(t, 1), redisThatKeeps(t, bystander, unchanged)
	u := mongoTable(db)
	w := startWorker(t, settings(u.source, cache.Settings(), `[{name: r, collection: t.other, keys: ["o:{_id}"]}]`))
	db.Exec(`{"insert": "other", "documents": [{"_id": 1}]}`)
	w.reaches(1, "invalidator_changes_total")
	require.Zero(t, w.Stop())

	cache.Fill("p:1", "p:2")
	require.NoError(t, u.insert(1))
	w.Configure(settings(u.source, cache.Settings(), u.rules))
	w.Start()
	gone(t, cache, "p:1")

	db.Nodes[0].Signal(syscall.SIGSTOP)
	w.logs("waiting for the database")
	db.Nodes[0].Signal(syscall.SIGCONT)
	require.NoError(t, u.insert(2))
	gone(t, cache, "p:2")

	// The position also moves while only other collections are written.
	before := w.settle().Sources[0].Position
	db.Exec(`{"insert": "other", "documents": [{"_id": 2}]}`)
	require.NotEqual(t, before, w.settle().Sources[0].Position)
	w.parked()
}

func TestAFirstPositionInAQuietClusterIsNoGapAndClaimsNoWrite(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMongo(t, 1, "--setParameter=writePeriodicNoops=false"), redisThatKeeps(t, bystander, unchanged)
	u := mongoTable(db)
	lastWrite := func() (seconds, increment uint32) {
		reply, err := db.DB.RunCommand(t.Context(), bson.M{"ping": 1}).Raw()
		require.NoError(t, err)
		return reply.Lookup("operationTime").Timestamp()
	}
	lab.Await(t, "the server to end the writes of its start", func() error {
		seconds, _ := lastWrite()
		return unless(time.Now().Unix() > int64(seconds)+1, "it has just written")
	})
	w := startWorker(t, settings(u.source, cache.Settings(), u.rules))
	require.Zero(t, w.Stop())
	w.Start()
	first := w.settle()
	require.Empty(t, first.DeadLetters)
	require.Zero(t, w.Stop())
	require.Contains(t, w.run(0, "replay", "--from", first.Sources[0].Position), "0 changes, 0 keys, 0 gaps")

	_, increment := lastWrite()
	saved := read(t, w.Path("invalidator-state/checkpoints/source.db.json"))
	require.EqualValues(t, increment, gjson.Get(saved, "state.increment").Int(), saved)
}

func TestLostMongoHistoryIsAGap(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testing.T, *lab.Mongo){
		"rebuilt": func(_ *testing.T, db *lab.Mongo) {
			db.Rebuild()
			db.Exec(`{"create": "u"}`)
		},
		"rolled": func(t *testing.T, db *lab.Mongo) {
			since := time.Now()
			lab.Await(t, "the oplog to roll", func() error {
				_, err := db.DB.Collection("filler").InsertOne(t.Context(), bson.M{"x": strings.Repeat("x", 1<<19)})
				if err != nil {
					return err
				}
				first, err := db.DB.Client().Database("local").Collection("oplog.rs").FindOne(t.Context(), bson.M{}).Raw()
				if err != nil {
					return err
				}
				return unless(first.Lookup("wall").Time().After(since.Add(time.Second)), "it starts with %.300s", first)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The oplog is cut only after a checkpoint, which syncdelay hastens.
			db, cache := lab.StartMongo(t, 1, "--oplogSize", "1", "--syncdelay", "1"), redisThatKeeps(t, bystander, unchanged)
			u := mongoTable(db)
			w := startWorker(t, settings(u.source, cache.Settings(), u.rules))
			db.Exec(`{"insert": "other", "documents": [{"_id": 1}]}`) // an idle token, which a rebuilt cluster accepts
			position := w.settle().Sources[0].Position
			require.Zero(t, w.Stop())
			lose(t, db)
			w.comesToSay("problem: history", 1, "status", "--check")
			w.comesToSay("the saved position is lost", 1, "check")
			w.Start()
			w.parked("history")
			cache.Fill("p:1")
			require.NoError(t, u.insert(1))
			gone(t, cache, "p:1")
			if name == "rolled" {
				require.Contains(t, w.run(1, "replay", "--from", position), "history is gone")
			}
		})
	}
}

func TestDeletesFollowASecondaryThatLags(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMongo(t, 3), redisThatKeeps(t, bystander, unchanged)
	u := mongoTable(db)
	w := startWorker(t, settings(u.source.With(lab.Map{"wait_for_secondaries": true}), cache.Settings(), u.rules))
	primary, err := db.Primary()
	require.NoError(t, err)
	late := db.Nodes[(slices.Index(db.Nodes, primary)+1)%3]
	admin := db.Direct(late).Database("admin")
	// A locked secondary applies nothing, and stays a secondary.
	require.NoError(t, admin.RunCommand(t.Context(), bson.D{{Key: "fsync", Value: 1}, {Key: "lock", Value: true}}).Err())
	require.NoError(t, u.insert(1))
	w.reaches(1, "invalidator_deletes_total", `pass="again"`)
	cache.Fill("p:1")
	require.NoError(t, admin.RunCommand(t.Context(), bson.M{"fsyncUnlock": 1}).Err())
	gone(t, cache, "p:1")
	require.Empty(t, w.settle().DeadLetters)
}
