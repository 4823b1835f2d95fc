package lab

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// A Mongo is a replica set, or the router of a sharded cluster.
type Mongo struct {
	Nodes []*Process
	URI   string
	// DB is the database t.
	DB *mongo.Database
	t  T
	// arbiter says that the last node is one.
	arbiter bool
}

// StartMongoWithArbiter starts a primary, a secondary and an arbiter.
func StartMongoWithArbiter(t T) *Mongo {
	t.Helper()
	return (&Mongo{t: t, arbiter: true}).start(MongoDB, 3, nil)
}

// StartMongo starts a replica set of so many nodes.
func StartMongo(t T, nodes int, flags ...string) *Mongo {
	t.Helper()
	return StartMongoOf(t, MongoDB, nodes, flags...)
}

// StartMongoOf is StartMongo for some version.
func StartMongoOf(t T, program Program, nodes int, flags ...string) *Mongo {
	t.Helper()
	return (&Mongo{t: t}).start(program, nodes, flags)
}

func (m *Mongo) start(program Program, nodes int, flags []string) *Mongo {
	t := m.t
	var addresses []string
	for range nodes {
		p := NewProcess(t)
		m.Nodes, addresses = append(m.Nodes, p), append(addresses, p.Addr)
		p.Cmd = program.Command(t, "mongod", append([]string{
			"--replSet", m.name(), "--bind_ip", "127.0.0.1", "--port", p.Port, "--dbpath", p.Path("data"), "--nounixsocket",
			"--wiredTigerCacheSizeGB", "0.5", "--setParameter", "diagnosticDataCollectionEnabled=false",
			"--setParameter", "ttlMonitorSleepSecs=1", "--setParameter", "shutdownTimeoutMillisForSignaledShutdown=0",
		}, flags...)...)
	}
	m.URI = "mongodb://" + strings.Join(addresses, ",") + "/?replicaSet=" + m.name()
	m.DB = connectMongo(t, m.URI).Database("t")
	m.Rebuild()
	return m
}

func (m *Mongo) name() string { return "rs" + m.Nodes[0].Port }

// Rebuild replaces the replica set by an empty one of the same name and addresses.
func (m *Mongo) Rebuild() {
	m.t.Helper()
	var members bson.A
	for i, p := range m.Nodes {
		p.Kill()
		Must(m.t, errors.Join(os.RemoveAll(p.Path("data")), os.Mkdir(p.Path("data"), 0o755)))
		p.Launch()
		members = append(members, bson.M{"_id": i, "host": p.Addr, "arbiterOnly": m.arbiter && i == 2})
	}
	for _, p := range m.Nodes {
		p.AwaitReady()
	}
	config := bson.M{"_id": m.name(), "members": members, "settings": bson.M{"electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 500}}
	if strings.Contains(m.Nodes[0].Cmd.String(), "--configsvr") {
		config["configsvr"] = true
	}
	first := m.Direct(m.Nodes[0])
	Must(m.t, first.Database("admin").RunCommand(context.Background(), bson.M{"replSetInitiate": config}).Err())
	Must(m.t, first.Disconnect(context.Background()))
	Await(m.t, "a primary", func() error {
		_, err := m.Primary()
		return err
	})
	for i, p := range m.Nodes {
		if !m.arbiter || i < 2 {
			m.awaitMember(p)
		}
	}
}

// awaitMember waits for a node's first stable checkpoint. Until then it may be
// in its initial sync, and cannot be relied on to be elected or locked.
func (m *Mongo) awaitMember(node *Process) {
	m.t.Helper()
	client := m.Direct(node)
	Await(m.t, node.Addr+" to join", func() error {
		var status struct {
			Stable bson.Timestamp `bson:"lastStableRecoveryTimestamp"`
		}
		err := client.Database("admin").RunCommand(context.Background(), bson.M{"replSetGetStatus": 1}).Decode(&status)
		if err == nil && status.Stable.IsZero() {
			return errors.New("it has no stable checkpoint")
		}
		return err
	})
	Must(m.t, client.Disconnect(context.Background()))
}

// Direct returns a client of one node.
func (m *Mongo) Direct(node *Process) *mongo.Client {
	return connectMongo(m.t, "mongodb://"+node.Addr+"/?directConnection=true")
}

// Primary returns the node that takes writes.
func (m *Mongo) Primary() (*Process, error) {
	var reply struct {
		Me       string `bson:"me"`
		Writable bool   `bson:"isWritablePrimary"`
	}
	err := m.DB.RunCommand(context.Background(), bson.M{"hello": 1}).Decode(&reply)
	for _, p := range m.Nodes {
		if p.Addr == reply.Me && reply.Writable {
			return p, nil
		}
	}
	return nil, errors.Join(err, errors.New("there is no primary"))
}

// StartShardedMongo starts two shards behind a router.
func StartShardedMongo(t T) *Mongo {
	t.Helper()
	// A router sends an event only once every shard has passed its time.
	const brisk = "--setParameter=periodicNoopIntervalSecs=1"
	address := func(m *Mongo) string { return m.name() + "/" + m.Nodes[0].Addr }
	configServer := StartMongo(t, 1, "--configsvr", brisk, "--setParameter=reshardingMinimumOperationDurationMillis=0")
	router := NewProcess(t)
	router.Cmd = MongoDB.Command(t, "mongos", "--configdb", address(configServer), "--bind_ip", "127.0.0.1", "--port", router.Port, "--nounixsocket")
	router.Start()
	m := &Mongo{t: t, Nodes: []*Process{router}, URI: "mongodb://" + router.Addr}
	m.DB = connectMongo(t, m.URI).Database("t")
	for range 2 {
		m.Admin(`{"addShard": "` + address(StartMongo(t, 1, "--shardsvr", brisk)) + `"}`)
	}
	return m
}

func connectMongo(t T, uri string) *mongo.Client {
	client, err := mongo.Connect(options.Client().ApplyURI(uri).SetHeartbeatInterval(500 * time.Millisecond))
	Must(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		_ = client.Disconnect(ctx) // the server may be gone
	})
	return client
}

// Exec runs a command in Extended JSON on t.
func (m *Mongo) Exec(command string) bson.Raw { m.t.Helper(); return m.run(m.DB, command) }

// Admin runs a command in Extended JSON on admin.
func (m *Mongo) Admin(command string) bson.Raw {
	m.t.Helper()
	return m.run(m.DB.Client().Database("admin"), command)
}

func (m *Mongo) run(db *mongo.Database, command string) bson.Raw {
	m.t.Helper()
	var doc bson.D
	Must(m.t, bson.UnmarshalExtJSON([]byte(command), false, &doc))
	reply, err := db.RunCommand(context.Background(), doc).Raw()
	if err != nil {
		m.t.Fatalf("%.200s: %v", command, err)
	}
	return reply
}

// Source returns m as a source of the configuration.
func (m *Mongo) Source() Map { return Map{"type": "mongodb", "uri": m.URI} }
