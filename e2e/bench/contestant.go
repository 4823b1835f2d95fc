package main

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/invalidator/invalidator/e2e/lab"
)

//go:embed Peer.java
var peerSource string

// peerSettings favour Debezium: large batches, and in database.go the shortest poll.
const peerSettings = `name=peer
topic.prefix=peer
snapshot.mode=no_data
tombstones.on.delete=false
max.batch.size=4096
max.queue.size=16384
offset.storage=org.apache.kafka.connect.storage.FileOffsetBackingStore
offset.storage.file.filename=state/offsets
offset.flush.interval.ms=1000
`

var javaFlags = []string{"-Xmx512m", "-XX:+UseParallelGC"}

// A contestant has noted the end of the log. Each call of launch starts it there.
type contestant struct {
	name   string
	launch func() *lab.Process
}

// ofBaseline ends the names of the other build's contestants.
const ofBaseline = ", baseline"

// entered returns those of the chosen contestants that can read a database.
func entered(db *database) []string {
	all := strings.Split(*names, ",")
	for _, queue := range []string{"embedded", "kafka"} {
		if *baseline != "" && chosen(names, queue) {
			all = append(all, queue+ofBaseline)
		}
	}
	return slices.DeleteFunc(all, func(name string) bool {
		switch name {
		case "floor", "canal":
			return db.mysql == nil
		case "bare":
			return db.postgres != nil
		case "debezium":
			return db.debezium == ""
		}
		return false
	})
}

func usesKafka(name string) bool { return strings.HasPrefix(name, "kafka") }

func isWorker(name string) bool { return usesKafka(name) || strings.HasPrefix(name, "embedded") }

// isJava reports whether a contestant gets quicker as its code is compiled.
func isJava(name string) bool { return name == "debezium" || name == "canal" }

func (b *bench) contestants(db *database, names ...string) (all []contestant) {
	for _, name := range slices.Backward(names) { // Debezium writes a row to find its place
		c := contestant{name: name}
		switch name {
		case "bare":
			c.launch = b.bare(db)
		case "floor":
			c.launch = b.floor(db)
		case "debezium":
			c.launch = b.debezium(db)
		case "canal":
			c.launch = lab.PrepareCanal(b, db.mysql, "fields=t.items:id\nredis="+b.redis.Nodes[0].Addr, javaFlags...)
		case "embedded" + ofBaseline, "kafka" + ofBaseline:
			c.launch = b.workerOf(*baseline, db, usesKafka(name), b.redis)
		default:
			c.launch = b.worker(db, usesKafka(name), b.redis)
		}
		all = slices.Insert(all, 0, c)
	}
	return all
}

// startAfresh launches a contestant on an empty cache, and waits until it deletes. With keys there, a worker's first start would owe a purge.
func (b *bench) startAfresh(db *database, name string) *lab.Process {
	b.redis.Nodes[0].Do("flushall")
	p := b.contestants(db, name)[0].launch()
	lab.Await(b, name, func() error { return b.ping(db) })
	return p
}

// self starts a contestant that is part of this program.
func (b *bench) self(args ...string) *lab.Process {
	self, err := os.Executable()
	lab.Must(b, err)
	p := lab.NewProcess(b)
	p.Cmd = exec.Command(self, append([]string{"contestant"}, args...)...)
	p.Launch()
	return p
}

// contend is that contestant. It only ends by failing.
func contend(name string, args []string) error {
	switch name {
	case "bare":
		return bare(args[0], args[1], args[2], args[3])
	case "consumer":
		return consumer(args[0], args[1], args[2])
	}
	var l backlog
	if _, err := fmt.Sscan(args[3], &l.from, &l.rows, &l.perTransaction); err != nil {
		return err
	}
	return floor(args[0], args[1], args[2], l)
}

func (b *bench) bare(db *database) func() *lab.Process {
	position := db.position()
	return func() *lab.Process { return b.self("bare", db.kind, db.address, position, b.redis.Nodes[0].Addr) }
}

func (b *bench) floor(db *database) func() *lab.Process {
	position := db.position()
	return func() *lab.Process {
		return b.self("floor", db.address, position, b.redis.Nodes[0].Addr, fmt.Sprint(b.racing.from, b.racing.rows, b.racing.perTransaction))
	}
}

func (b *bench) queue(kafka bool) lab.Map {
	b.started++
	settings := lab.Map{"name": fmt.Sprint("bench", b.started)} // under a name that the cache knows, a new worker would raise a gap
	if kafka {
		settings["kafka"] = lab.Map{"brokers": b.broker.Addr}
	}
	return settings
}

func (b *bench) worker(db *database, kafka bool, cache lab.Cache) func() *lab.Process {
	return b.workerOf(b.binary, db, kafka, cache)
}

func (b *bench) workerOf(binary string, db *database, kafka bool, cache lab.Cache) func() *lab.Process {
	if db.postgres != nil {
		return b.postgresWorker(binary, db, kafka)
	}
	position := db.position()
	return func() *lab.Process {
		w := lab.NewWorker(b, binary, b.queue(kafka).With(settings(db, cache)))
		lab.Output(b, w.Command("checkpoint", "set", "--to", position))
		w.Launch()
		return w.Process
	}
}

func (b *bench) debezium(db *database) func() *lab.Process {
	first := lab.NewProcess(b)
	libraries := filepath.Join(lab.Debezium.Dir(b), "lib", "*")
	lab.Output(b, exec.Command("javac", "-cp", libraries, first.Write("Peer.java", peerSource)))
	first.Cmd = exec.Command("java", javaFlags...)
	first.Cmd.Args = append(first.Cmd.Args, "-cp", libraries+":"+first.Dir, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"Peer", first.Write("peer.properties", peerSettings+db.debezium), b.redis.Nodes[0].Addr)
	lab.Must(b, os.Mkdir(first.Path("state"), 0o755))
	first.Ready = func() error {
		if err := b.ping(db); err != nil {
			return err
		}
		if offsets, _ := os.ReadFile(first.Path("state/offsets")); len(offsets) == 0 {
			return errors.New("it has stored no offset")
		}
		return nil
	}
	first.Start()
	first.Kill()
	restore := func() {}
	if db.postgres != nil {
		restore = keepSlot(db.postgres, "debezium")
	}
	return func() *lab.Process {
		restore()
		p := lab.NewProcess(b)
		p.Cmd = first.Cmd
		lab.Must(b, os.CopyFS(p.Path("state"), os.DirFS(first.Path("state"))))
		p.Launch()
		return p
	}
}

// ping writes a row, and fails unless its key goes soon.
func (b *bench) ping(db *database) error {
	id := db.reserve(1)
	b.redis.Fill(key(id))
	lab.Must(b, db.insert(id, 1))
	time.Sleep(300 * time.Millisecond)
	if len(b.redis.Present(key(id))) > 0 {
		return errors.New("a key stays")
	}
	return nil
}

// meter returns a function that tells how much of a core a process has used since now, in percent.
func (b *bench) meter(p *lab.Process) func() float64 {
	started := time.Now()
	before := b.cpu(p)
	return func() float64 { return 100 * (b.cpu(p) - before).Seconds() / time.Since(started).Seconds() }
}

// cpu returns the processor time that some processes have used.
func (b *bench) cpu(processes ...*lab.Process) (used time.Duration) {
	for _, p := range processes {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID()))
		lab.Must(b, err)
		for _, field := range strings.Fields(string(stat))[13:15] {
			ticks, err := strconv.Atoi(field)
			lab.Must(b, err)
			used += time.Duration(ticks) * 10 * time.Millisecond
		}
	}
	return used
}
