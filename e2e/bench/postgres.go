package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/invalidator/invalidator/e2e/lab"
)

func newPostgres(t lab.T) *database {
	db := lab.StartPostgres(t, lab.PostgreSQL, "shared_buffers=512MB", "max_wal_size=8GB", "max_replication_slots=40")
	db.Exec(`CREATE TABLE items (id bigint PRIMARY KEY, owner int, status varchar(10), price numeric(10,2), updated timestamp, title varchar(60), body varchar(200))
		WITH (autovacuum_enabled = off); CREATE PUBLICATION invalidator FOR TABLE items`)
	return &database{
		kind: "postgres", address: db.Addr, server: db.Process, source: db.Source(), rules: []lab.Map{{"name": "items", "table": "items", "keys": "item:{id}"}},
		postgres: db, next: new(int),
		insert: func(from, n int) error {
			_, err := db.DB.Exec(context.Background(), fmt.Sprintf(
				"INSERT INTO items SELECT n, n %% 1000, 'active', 19.99, now(), '%s', '%s' FROM generate_series(%d, %d) n", title, body, from, from+n-1))
			return err
		},
		debezium: fmt.Sprintf(`connector.class=io.debezium.connector.postgresql.PostgresConnector
database.hostname=127.0.0.1
database.port=%s
database.user=postgres
database.dbname=t
plugin.name=pgoutput
slot.name=debezium
publication.name=invalidator
column.include.list=t.items.id
poll.interval.ms=1
`, db.Port),
	}
}

// dropIdleSlots removes what earlier contestants have left in PostgreSQL. Other databases have no slots.
func (d *database) dropIdleSlots() {
	if d.postgres != nil {
		d.postgres.Exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active")
	}
}

// keepSlot returns a function that puts a slot back to where it is now.
func keepSlot(db *lab.Postgres, name string) (restore func()) {
	copySlot := func(from, to string) {
		db.Becomes("0", "SELECT count(*) FROM pg_replication_slots WHERE active")
		db.Exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '"+to+"'", "SELECT pg_copy_logical_replication_slot('"+from+"', '"+to+"')")
	}
	copySlot(name, name+"_kept")
	return func() { copySlot(name+"_kept", name) }
}

// postgresWorker has a worker for each run make its slot now, since a slot cannot go back.
func (b *bench) postgresWorker(binary string, db *database, kafka bool) func() *lab.Process {
	b.redis.Nodes[0].Do("flushall") // else their first start would owe a purge, for the keys of Debezium's pings
	var workers []*lab.Process
	for range *runs {
		w := lab.NewWorker(b, binary, b.queue(kafka).With(settings(db, b.redis)))
		w.Start()
		w.Stop()
		workers = append(workers, w.Process)
	}
	return func() *lab.Process {
		next := workers[0]
		workers = workers[1:]
		next.Launch()
		return next
	}
}

// drain returns a function that times pg_recvlogical from here to the end of the log. That deletes nothing.
func (b *bench) drain(db *lab.Postgres) func() time.Duration {
	db.Exec("SELECT pg_create_logical_replication_slot('floor', 'pgoutput')")
	restore := keepSlot(db, "floor")
	return func() time.Duration {
		restore()
		cmd := db.Tool("pg_recvlogical", "-d", "t", "-S", "floor", "--start", "-f", os.DevNull, "-F", "0", "-E", db.Text("pg_current_wal_lsn()"),
			"-o", "proto_version=1", "-o", "publication_names=invalidator")
		started := time.Now()
		lab.Output(b, cmd)
		return time.Since(started)
	}
}
