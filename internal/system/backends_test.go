package system

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	gomemcache "github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/memcache"
)

// A fleet is some nodes that speak just enough of Memcached's protocol to tell which of them got each delete.
type fleet struct {
	addresses []string

	mu sync.Mutex
	// got lists, by key, the nodes.
	got map[string][]string
}

func newFleet(t *testing.T, nodes int) *fleet {
	f := &fleet{}
	for range nodes {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, listener.Close()) })
		f.addresses = append(f.addresses, listener.Addr().String())
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go f.serve(conn)
			}
		}()
	}
	return f
}

func (f *fleet) serve(conn net.Conn) {
	defer conn.Close()
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		key := strings.TrimPrefix(lines.Text(), "delete ")
		f.mu.Lock()
		f.got[key] = append(f.got[key], conn.LocalAddr().String())
		f.mu.Unlock()
		fmt.Fprint(conn, "DELETED\r\n")
	}
}

// homes deletes some keys under the setting of a placement, and returns the nodes that got each.
func (f *fleet) homes(t *testing.T, placement string, keys int) map[string][]string {
	cfg := testbed.Config(t, `version: 1
caches: {c: {type: memcached, addresses: [`+strings.Join(f.addresses, ", ")+`], placement: `+placement+`}}
sources: {db: {type: mysql, address: "db:1", user: u}}
rules: [{name: r, table: t.p, keys: [k]}]`)
	sink, err := OpenSink(cfg.Caches["c"])
	require.NoError(t, err)
	defer sink.Close()
	var batch []sinks.Delete
	for i := range keys {
		batch = append(batch, sinks.Delete{Key: fmt.Sprint("p:", i)})
	}
	f.mu.Lock()
	f.got = map[string][]string{}
	f.mu.Unlock()
	result, err := sink.Delete(t.Context(), batch)
	require.NoError(t, err)
	require.Empty(t, result.Failures)
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.got
}

// The package memcache compares each placement with its real client.
func TestThePlacementInTheFileDecidesWhichNodesGetADelete(t *testing.T) {
	const nodes, keys = 3, 200
	f := newFleet(t, nodes)
	homes := map[string]map[string][]string{}
	for _, placement := range memcache.Placements() {
		got := f.homes(t, placement, keys)
		require.Len(t, got, keys, placement)
		copies := 1
		if placement == "all" {
			copies = nodes
		}
		for key, at := range got {
			require.Len(t, at, copies, "%s under %s", key, placement)
		}
		for other := range homes {
			require.NotEqual(t, homes[other], got, "%s places keys as %s does", placement, other)
		}
		homes[placement] = got
	}

	var client gomemcache.ServerList
	require.NoError(t, client.SetServers(f.addresses...))
	for key, at := range homes["gomemcache"] {
		picked, err := client.PickServer(key)
		require.NoError(t, err)
		require.Equal(t, []string{picked.String()}, at)
	}
}
