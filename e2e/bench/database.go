package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/invalidator/invalidator/e2e/lab"
)

// A database has the table t.items, whose row n has the key item:n.
type database struct {
	kind, address string
	server        *lab.Process
	source        lab.Map
	rules         []lab.Map
	// One of these is set.
	mysql    *lab.MySQL
	postgres *lab.Postgres
	mongo    *lab.Mongo
	// create makes another table, and tables counts those.
	create func(name string) error
	tables int
	// insert writes n rows from an id on, in one transaction.
	insert func(from, n int) error
	// position returns the end of the log, as `replay --from` takes it.
	position func() string
	// debezium holds the connector's own settings.
	debezium string
	next     *int
}

func key(id int) string { return "item:" + strconv.Itoa(id) }

// reserve returns the first of n unused ids.
func (d *database) reserve(n int) int {
	*d.next += n
	return *d.next - n
}

var title, body = strings.Repeat("t", 40), strings.Repeat("b", 120)

func newMySQL(t lab.T) *database {
	db := lab.StartMySQL(t, lab.MySQL84, lab.MySQL84.Recommended("--innodb-buffer-pool-size=1G", "--innodb-redo-log-capacity=1G", "--max-allowed-packet=1G", lab.NativePasswords)...)
	db.Exec(`CREATE TABLE items (id BIGINT PRIMARY KEY, owner INT, status VARCHAR(10), price DECIMAL(10,2), updated DATETIME, title VARCHAR(60), body VARCHAR(200))`)
	return &database{
		kind: "mysql", address: db.Addr, server: db.Process, source: db.Source(), rules: []lab.Map{{"name": "items", "table": "items", "keys": "item:{id}"}},
		mysql: db, next: new(int),
		create: func(name string) error {
			_, err := db.DB.Exec("CREATE TABLE " + name + " (id BIGINT PRIMARY KEY, title VARCHAR(60)) TABLESPACE innodb_system")
			return err
		},
		insert: func(from, n int) error {
			rows := make([]string, n)
			for i := range rows {
				rows[i] = fmt.Sprintf("(%d,%d,'active',19.99,NOW(),'%s','%s')", from+i, (from+i)%1000, title, body)
			}
			_, err := db.DB.Exec("INSERT INTO items VALUES " + strings.Join(rows, ","))
			return err
		},
		position: func() string { return db.Text("SELECT @@gtid_executed") },
		debezium: fmt.Sprintf(`connector.class=io.debezium.connector.mysql.MySqlConnector
database.hostname=127.0.0.1
database.port=%s
database.user=%s
database.password=%s
database.server.id=4242
database.include.list=t
table.include.list=t.items
column.include.list=t.items.id
include.schema.changes=false
snapshot.locking.mode=none
poll.interval.ms=1
schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory
schema.history.internal.file.filename=state/history
`, db.Port, lab.User, lab.Password),
	}
}

func newMongoDB(t lab.T) *database {
	db := lab.StartMongo(t, 1, "--oplogSize", "4096")
	db.Exec(`{"create": "items"}`)
	items := db.DB.Collection("items")
	return &database{
		kind: "mongodb", address: db.URI, server: db.Nodes[0], source: db.Source(), rules: []lab.Map{{"name": "items", "collection": "t.items", "keys": "item:{_id}"}},
		mongo: db, next: new(int),
		create: func(name string) error { // clustered, so that it is one file and not two
			return db.DB.CreateCollection(context.Background(), name, options.CreateCollection().SetClusteredIndex(bson.M{"key": bson.M{"_id": 1}, "unique": true}))
		},
		insert: func(from, n int) error {
			docs := make([]bson.M, n)
			for i := range docs {
				docs[i] = bson.M{"_id": int64(from + i), "owner": i, "status": "active", "price": 19.99, "updated": time.Now(), "title": title, "body": body}
			}
			_, err := items.InsertMany(context.Background(), docs)
			return err
		},
		position: func() string {
			stream, err := db.DB.Watch(context.Background(), bson.A{})
			lab.Must(t, err)
			defer stream.Close(context.Background())
			return stream.ResumeToken().Lookup("_data").StringValue()
		},
		debezium: "connector.class=io.debezium.connector.mongodb.MongoDbConnector\nmongodb.connection.string=" + db.URI +
			"\ncollection.include.list=t.items\ncapture.mode=change_streams\npoll.interval.ms=2\n",
	}
}

// updating returns the same collection with some more documents, of which each write then updates a few.
func (d *database) updating(b *bench, rows int) *database {
	other := *d
	other.next = new(b.write(d, rows, 100).from)
	other.insert = func(from, n int) error {
		_, err := d.mongo.DB.Collection("items").UpdateMany(context.Background(),
			bson.M{"_id": bson.M{"$gte": from, "$lt": from + n}}, bson.M{"$set": bson.M{"status": "sold", "updated": time.Now()}})
		return err
	}
	other.debezium = "" // which finds its place by writing a row
	return &other
}

// with returns the same database under other rules.
func (d *database) with(rules ...lab.Map) *database {
	other := *d
	other.rules = rules
	return &other
}

func settings(db *database, cache lab.Cache) lab.Map {
	return lab.Map{"sources": lab.Map{"db": db.source}, "caches": lab.Map{"cache": cache.Settings()}, "rules": db.rules}
}
