//go:build e2e

package e2e

import (
	"bufio"
	"cmp"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

func TestRedisBehindTwemproxyIsRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	proxy := lab.StartTwemproxy(t, true, lab.StartRedis(t, lab.Redis).Nodes[0].Addr)
	nowhere := lab.Map{"type": "mysql", "address": lab.Loopback(lab.Port(t)), "user": "u"}
	w := newWorker(t, settings(nowhere, lab.Map{"type": "redis", "addresses": proxy.Addr}, ruleP))
	require.Contains(t, w.run(1, "check"), "it hangs up on HELLO")
}

func TestMongoDB5WorksForIDsAndSaysWhatItLacks(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMongoOf(t, lab.MongoDB5, 1), lab.StartRedis(t, lab.Redis)
	db.Exec(`{"create": "u"}`)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleU))
	cache.Fill("p:1")
	db.Exec(`{"insert": "u", "documents": [{"_id": 1}]}`)
	gone(t, cache, "p:1")
	require.Empty(t, w.settle().DeadLetters)
	w.Configure(settings(db.Source(), cache.Settings(), `[{name: r, collection: t.u, keys: ["{email|md5}"]}]`))
	require.Contains(t, w.run(1, "check"), "no pre-images")
}

// configurationEndpoint stands in for ElastiCache's: it lists the nodes, and holds no key.
func configurationEndpoint(t *testing.T, nodes []*lab.Process) string {
	listener, err := net.Listen("tcp", lab.Loopback(lab.Port(t)))
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	list := "1\n"
	for _, node := range nodes {
		list += "127.0.0.1|127.0.0.1|" + node.Port + " "
	}
	replies := map[string]string{"version": "VERSION 1.6.22", "config get cluster": fmt.Sprintf("CONFIG cluster 0 %d\r\n%s\n\r\nEND", len(list)+1, list)}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					fmt.Fprint(conn, cmp.Or(replies[lines.Text()], "NOT_FOUND"), "\r\n")
				}
			}()
		}
	}()
	return listener.Addr().String()
}

func TestTheNodesBehindAConfigurationEndpointAreFound(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartMemcached(t, 3)
	startWorker(t, settings(db.Source(), lab.Map{"type": "memcached", "addresses": configurationEndpoint(t, cache.Nodes)}, ruleP))
	clears(t, db, cache, 1, 50)
}
