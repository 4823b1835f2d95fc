// Command bench measures the worker against its limits, Debezium and Canal, on
// the same servers and the same backlog. docs/performance.md gives the method.
// It reads /proc, and so needs Linux.
package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/e2e/lab"
)

var (
	runs     = flag.Int("runs", 3, "how often to measure each figure")
	parts    = flag.String("parts", "bulk,single,postgres,mongodb,updates,latency,live,join,pattern", "which parts to run, or all; docs/performance.md names them")
	names    = flag.String("contestants", "floor,bare,embedded,kafka,debezium,canal", "which contestants to run")
	tables   = flag.Int("tables", 20_000, "how many tables and collections the part crowd makes")
	build    = flag.String("binary", "", "measure this build of the worker instead of the checkout's")
	baseline = flag.String("baseline", "", "let this other build of the worker take turns with it, in the backlogs, the delays and the live writes")
	chart    = flag.String("chart", "", "write a chart of the catch-up rates to this `file`")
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
	lab.Get(b, lab.MySQL84, lab.PostgreSQL, lab.MongoDB, lab.Redis, lab.Memcached, lab.Kafka, lab.Debezium, lab.Canal)
	b.binary, b.redis, b.broker = *build, lab.StartRedis(b, lab.Redis), lab.StartKafka(b, nil)
	if b.binary == "" {
		b.binary = lab.Build(b)
	}
	b.binary = b.install(b.binary)
	if *baseline != "" {
		*baseline = b.install(*baseline)
	}
	mysql, postgres, mongodb := newMySQL(b), newPostgres(b), newMongoDB(b)
	b.databases = []*lab.Process{mysql.server, mongodb.server}

	for _, part := range []struct {
		name string
		run  func()
	}{
		{"bulk", func() { b.catchUp("MySQL, 100 rows a transaction", mysql, 1_000_000, 100) }},
		{"single", func() { b.catchUp("MySQL, 1 row a transaction", mysql, 300_000, 1) }},
		{"cascades", func() { b.cascades(mysql, 1_000_000) }},
		{"mongodb", func() { b.catchUp("MongoDB", mongodb, 400_000, 100) }},
		{"updates", func() { b.catchUp("MongoDB, updates", mongodb.updating(b, 200_000), 200_000, 100) }},
		{"collections", func() { b.collections(mongodb, 200_000) }},
		{"postgres", func() { b.catchUp("PostgreSQL, 100 rows a transaction", postgres, 1_000_000, 100) }},
		{"giant", func() { b.catchUp("PostgreSQL, one transaction", postgres, 5_000_000, 5_000_000) }},
		{"scale", func() { b.scale(mysql, 2_000_000) }},
		{"topics", func() { b.topics(500_000) }},
		{"latency", func() { b.latency("MySQL", mysql); b.latency("PostgreSQL", postgres); b.latency("MongoDB", mongodb) }},
		{"wait", func() { b.wait("MySQL", mysql); b.wait("PostgreSQL", postgres); b.wait("MongoDB", mongodb) }},
		{"why", func() { b.why(mysql, 500_000); b.why(mysql, 50_000_000) }},
		{"live", func() { b.live(mysql) }},
		{"idle", func() { b.idle(mysql, mongodb) }},
		{"sources", func() { b.sources(mysql) }},
		{"delays", func() { b.delays(mysql) }},
		{"join", func() { b.join(mysql, 400_000) }},
		{"pattern", func() { b.pattern(mysql) }},
		{"repeats", func() { b.repeats(mysql) }},
		{"scans", b.scans},
		{"huge", func() { b.huge(mysql) }},
		{"strains", b.strains},
		// These come last, since they leave their tables behind.
		{"commands", func() { b.commands(mysql) }},
		{"isolation", func() { b.isolation(mysql, mongodb) }},
		{"crowd", func() { b.crowd("MySQL", mysql, *tables, 1_000_000); b.crowd("MongoDB", mongodb, *tables, 200_000) }},
	} {
		if chosen(parts, part.name) || *parts == "all" {
			part.run()
			b.redis.Nodes[0].Do("flushall")
			postgres.dropIdleSlots()
		}
	}
	if *chart != "" {
		lab.Must(b, os.WriteFile(*chart, drawChart(b.rates), 0o644))
	}
	b.Exit(0)
}

// install returns a copy of a binary. The kernel keeps the linker's own output
// in larger pieces, of which a process that runs it maps about 8 MiB more.
func (b *bench) install(binary string) string {
	installed := filepath.Join(lab.Dir(b), "invalidator")
	lab.Output(b, exec.Command("cp", binary, installed))
	return installed
}
