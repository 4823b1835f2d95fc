package main

import (
	"slices"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/e2e/lab/strain"
)

// huge measures the worker's memory as it passes writes that are larger than that.
func (b *bench) huge(db *database) {
	db.mysql.Exec("CREATE TABLE blobs (id INT, b LONGBLOB); CREATE TABLE watched LIKE blobs")
	beside := db.with(append(slices.Clip(db.rules), lab.Map{"name": "watched", "table": "watched", "keys": "blob:{id}"})...)
	const tenth = "INSERT INTO watched SELECT 1, REPEAT('x', 1000000) FROM JSON_TABLE(CONCAT('[', REPEAT('0,', 99), '0]'), '$[*]' COLUMNS (n FOR ORDINALITY)) j"
	t := table{title: "Huge writes", columns: []string{"peak MiB", "gaps"}}
	for _, write := range []struct {
		name       string
		statements []string
	}{
		{"an unwatched row of 200 MB", []string{"INSERT INTO blobs VALUES (1, REPEAT('x', 200000000))"}},
		{"a watched row of 200 MB", []string{"INSERT INTO watched VALUES (1, REPEAT('x', 200000000))"}},
		{"a compressed transaction of 1 GB", slices.Concat([]string{"SET binlog_transaction_compression = ON", "BEGIN"}, slices.Repeat([]string{tenth}, 10), []string{"COMMIT"})},
	} {
		w := lab.NewWorker(b, b.binary, b.queue(false).With(settings(beside, b.redis)))
		w.Start()
		db.mysql.InSession(write.statements...)
		lab.Await(b, "the write to pass", func() error { return b.ping(db) })
		t.add(write.name, float64(w.PeakMemory()>>20), w.Metric("invalidator_gaps_total"))
		w.Kill()
	}
	t.print()
}

// strains measures the worker's memory where its rules, its caches or the rows of a join are many.
func (b *bench) strains() {
	t := table{title: "Many rules, caches and rows", columns: []string{"embedded, peak MiB", "Kafka, peak MiB"}}
	for _, situation := range strain.All {
		var peaks []float64
		for _, kafka := range []bool{false, true} {
			b.Within(func(scope lab.T) {
				peak := situation.Run(scope, b.binary, lab.StartPostgres(scope, lab.PostgreSQL), b.queue(kafka))
				peaks = append(peaks, float64(peak>>20))
			})
		}
		t.add(situation.Name, peaks...)
	}
	t.print()
}
