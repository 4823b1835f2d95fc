package memcache

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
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
