//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// A fault begins when it is called, and ends when its result is.
type fault func(random *rand.Rand) (end func())

const (
	lossyFailover = "lossy failover: mysql"
	switchover    = "switchover: mysql"
	killAll       = "kill all while redis is cut off: workers"
)

// faults are named "what happens: to what".
func (p *plant) faults() map[string]fault {
	all := map[string]fault{
		"kill: workers": p.signal(syscall.SIGKILL, 0), "stop: workers": p.signal(syscall.SIGTERM, 0), "freeze: workers": p.signal(syscall.SIGSTOP, syscall.SIGCONT),
		killAll: p.killAllDuringAnOutage, "rolling change of rules: workers": p.rollOutARule,
		switchover: p.switchOver, lossyFailover: p.failOverLossily, "election: replica-set": p.elect,
		"failover: sentinel": p.failOverSentinel, "failover: cluster": p.failOverCluster, "reshard: cluster": p.reshard(),
		"lose one broker: kafka": func(random *rand.Rand) func() {
			broker := p.servers["kafka"][random.IntN(len(p.servers["kafka"]))]
			broker.Kill()
			return func() { time.Sleep(5 * time.Second); broker.Start() } // past its session
		},
	}
	for name, links := range p.links {
		all["restart: "+name] = func(*rand.Rand) func() { return p.restart(name) }
		for verb, harm := range map[string]func(*lab.Link){"cut: ": (*lab.Link).Cut, "stall: ": (*lab.Link).Stall} {
			all[verb+name] = func(*rand.Rand) func() {
				each(links, harm)
				return func() { each(links, (*lab.Link).Mend) }
			}
		}
	}
	return all
}

func each[T any](items []T, do func(T)) {
	for _, item := range items {
		do(item)
	}
}

func (p *plant) restart(name string) func() {
	each(p.servers[name], (*lab.Process).Kill)
	return func() {
		each(p.servers[name], (*lab.Process).Launch)
		each(p.servers[name], (*lab.Process).AwaitReady)
	}
}

func (p *plant) signal(s, undo syscall.Signal) fault {
	return func(random *rand.Rand) func() {
		w := p.workers[random.IntN(len(p.workers))]
		w.AwaitReady()
		w.Signal(s)
		if undo != 0 {
			return func() { time.Sleep(5 * time.Second); w.Signal(undo) } // past its session
		}
		return func() { w.Wait(); w.Launch() }
	}
}

func (p *plant) killAllDuringAnOutage(*rand.Rand) func() {
	each(p.links["redis"], (*lab.Link).Cut)
	return func() {
		time.Sleep(3 * time.Second) // long enough for positions to be saved
		for _, w := range p.workers {
			w.Kill()
			w.Launch()
		}
		each(p.links["redis"], (*lab.Link).Mend)
	}
}

// rollOutARule has the application fill new keys as soon as one replica has their rule.
func (p *plant) rollOutARule(random *rand.Rand) func() {
	table := p.tables[random.IntN(len(p.tables))]
	name := fmt.Sprint(table.source, len(table.rules))
	p.addRule(table, name)
	replace := func(w worker) {
		w.AwaitReady()
		w.Stop()
		w.Configure(p.config)
		w.Start()
	}
	replace(p.workers[0])
	table.mu.Lock()
	table.rules = append(table.rules, name)
	table.mu.Unlock()
	return func() { each(p.workers[1:], replace) }
}

// promote makes the standby the primary. The application must be paused.
func (p *plant) promote() {
	p.standby.Exec("STOP REPLICA; RESET REPLICA ALL")
	p.mysql, p.standby = p.standby, p.mysql
	p.servers["mysql"][0] = p.mysql.Process
	p.alias.LeadTo(p.mysql.Addr)
}

// switchOver leaves the old primary alive, and for a while not replicating.
func (p *plant) switchOver(*rand.Rand) func() {
	p.tables[0].mu.Lock()
	defer p.tables[0].mu.Unlock()
	catchUp(p.t, p.standby, p.mysql)
	p.promote()
	return func() { replicate(p.standby, p.mysql, 0) }
}

// failOverLossily loses some writes that the workers have read and the application has cached.
func (p *plant) failOverLossily(*rand.Rand) func() {
	defer p.pause()()
	table := p.tables[0]
	catchUp(p.t, p.standby, p.mysql)
	p.standby.Exec("STOP REPLICA")
	for range 10 {
		table.last++
		require.NoError(p.t, table.increment(table.last))
	}
	p.workers[0].settle()
	for id := table.last - 9; id <= table.last; id++ {
		p.fill(table, id)
	}
	p.mysql.Kill()
	p.promote()
	return p.replaceStandby
}

func (p *plant) replaceStandby() {
	require.NoError(p.t, os.RemoveAll(p.standby.Dir))
	p.serverID++
	p.standby = lab.StartMySQL(p.t, lab.MySQL84, lab.MySQL84.Recommended(fmt.Sprint("--server-id=", p.serverID))...)
	replicate(p.standby, p.mysql, 0)
}

func (p *plant) elect(*rand.Rand) func() {
	var primary *lab.Process
	lab.Await(p.t, "a primary", func() (err error) {
		primary, err = p.replicaSet.Primary()
		return err
	})
	primary.Kill()
	return func() {
		lab.Await(p.t, "an election", func() error {
			_, err := p.replicaSet.Primary()
			return err
		})
		primary.Start()
	}
}

// syncedReplica waits until one of the nodes is a replica whose link is up.
func (p *plant) syncedReplica(nodes ...*lab.RedisNode) (replica *lab.RedisNode) {
	lab.Await(p.t, "a replica", func() error {
		for _, replica = range nodes {
			if strings.Contains(replica.Client.Info(p.t.Context(), "replication").Val(), "master_link_status:up") {
				return nil
			}
		}
		return errors.New("there is none")
	})
	return replica
}

// failOverSentinel loses the deletes that reach the old primary after the promotion.
func (p *plant) failOverSentinel(*rand.Rand) func() {
	nodes := p.redises["sentinel"].Nodes
	replica := p.syncedReplica(nodes[:2]...)
	nodes[2].AwaitReply("OK", "sentinel", "failover", "main")
	return func() { nodes[2].AwaitReply(replica.Port, "sentinel", "get-master-addr-by-name", "main") }
}

func (p *plant) failOverCluster(*rand.Rand) func() {
	cluster := p.redises["cluster"]
	replica := p.syncedReplica(cluster.Nodes[0], cluster.Nodes[3])
	replica.Do("cluster", "failover", "takeover")
	return func() { p.syncedReplica(cluster.Nodes[0], cluster.Nodes[3]) }
}

// reshard moves some slots between the two primaries without replicas, each time the other way.
func (p *plant) reshard() fault {
	from, to := 1, 2
	return func(*rand.Rand) func() {
		cluster := p.redises["cluster"]
		cluster.MoveSlots(cluster.Nodes[from], cluster.Nodes[to], 6000, 6300)
		from, to = to, from
		return cluster.AwaitWhole
	}
}
