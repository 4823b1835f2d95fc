// Command bench measures the worker against its limits and Debezium, on
// the same servers and the same backlog. docs/performance.md gives the method.
// It reads /proc, and so needs Linux.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/e2e/lab"
)

var (
	runs   = flag.Int("runs", 5, "how often to measure each figure")
	parts  = flag.String("parts", "cascades,bulk,single,mongodb,scale,topics,latency,idle,join,patterns,huge,infer,isolation,crowd", "which parts to run")
	names  = flag.String("contestants", "floor,bare,embedded,kafka,debezium", "which contestants to run")
	tables = flag.Int("tables", 20_000, "how many tables and collections the part crowd makes")
	chart  = flag.String("chart", "", "write a chart of the catch-up rates to this `file`")
)

func chosen(list *string, name string) bool { return slices.Contains(strings.Split(*list, ","), name) }

// A bench is the servers that all contestants share.
type bench struct {
	*lab.Session
	binary    string
	redis     *lab.RedisCache
	broker    *lab.Broker
	databases []*lab.Process
	// started counts contestants, for names of their own in Kafka.
	started int
	// racing is the backlog of the contestant that is being launched.
	racing backlog
	rates  []table
}

func main() {
	if len(os.Args) > 2 && os.Args[1] == "contestant" {
		fmt.Println(contend(os.Args[2], os.Args[3:]))
		os.Exit(1)
	}
	flag.Parse()
	b := &bench{Session: lab.NewSession()}
	lab.Get(b, lab.MySQL84, lab.MongoDB, lab.Redis, lab.Memcached, lab.Kafka, lab.Debezium)
	b.binary, b.redis, b.broker = lab.Build(b), lab.StartRedis(b, lab.Redis), lab.StartKafka(b, nil)
	mysql, mongodb := newMySQL(b), newMongoDB(b)
	b.databases = []*lab.Process{mysql.server, mongodb.server}

	for _, part := range []struct {
		name string
		run  func()
	}{
		{"cascades", func() { b.cascades(mysql, 1_000_000) }},
		{"bulk", func() { b.catchUp("MySQL, 100 rows a transaction", mysql, 1_000_000, 100) }},
		{"single", func() { b.catchUp("MySQL, 1 row a transaction", mysql, 300_000, 1) }},
		{"mongodb", func() { b.catchUp("MongoDB", mongodb, 400_000, 100) }},
		{"scale", func() { b.scale(mysql, 2_000_000) }},
		{"topics", func() { b.topics(500_000) }},
		{"latency", func() { b.latency("MySQL", mysql); b.latency("MongoDB", mongodb) }},
		{"idle", func() { b.idle(mysql, mongodb) }},
		{"join", func() { b.join(mysql, 400_000) }},
		{"patterns", b.patterns},
		{"huge", func() { b.huge(mysql) }},
		// These come last, since they leave their tables behind.
		{"infer", func() { b.infer(mysql.mysql) }},
		{"isolation", func() { b.isolation(mysql, mongodb) }},
		{"crowd", func() { b.crowd("MySQL", mysql, *tables, 1_000_000); b.crowd("MongoDB", mongodb, *tables, 200_000) }},
	} {
		if chosen(parts, part.name) {
			part.run()
		}
	}
	if *chart != "" {
		lab.Must(b, os.WriteFile(*chart, drawChart(b.rates), 0o644))
	}
	b.Exit(0)
}
