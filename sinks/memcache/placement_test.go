package memcache

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
)

func TestPlacementsAgreeWithTheRealClients(t *testing.T) {
	for file, name := range map[string]string{
		"dalli": "dalli", "gomemcache-default": "gomemcache", "pymemcache-hashclient": "pymemcache",
		"php-libketama-binary": "libketama", "php-libketama-port11211": "libketama",
	} {
		text, err := os.ReadFile("testdata/" + file + ".tsv")
		require.NoError(t, err)
		_, servers, _ := strings.Cut(string(text), "# servers: ")
		nodes := strings.Split(strings.Fields(servers)[0], ",")
		home, checked := placements[name](nodes), 0
		for line := range strings.Lines(string(text)) {
			if key, node, ok := strings.Cut(strings.TrimSuffix(line, "\n"), "\t"); ok {
				require.Equal(t, node, nodes[home(key)], "%s: %s", file, key)
				checked++
			}
		}
		require.Equal(t, 300, checked, file)
	}
}

func TestTheMemoOfVersion1IsReadAndWritten(t *testing.T) {
	s, err := New(Options{Addresses: []string{"127.0.0.1:11211", "127.0.0.2:11211"}})
	require.NoError(t, err)
	offline, cancel := context.WithCancel(t.Context())
	cancel()
	stored := golden.Read(t, "memo.v1.json")
	require.Equal(t, stored, s.Probe(offline, stored).Identities, "a node that has never answered is no member yet")
}
