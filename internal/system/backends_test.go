package system

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/sinks/memcache"
)

func TestEachPlacementOfMemcachedCanBeConfigured(t *testing.T) {
	for _, placement := range memcache.Placements() {
		cfg := testbed.Config(t, `version: 1
caches: {c: {type: memcached, addresses: "cache:1", placement: `+placement+`}}
sources: {db: {type: mysql, address: "db:1", user: u}}
rules: [{name: r, table: t.p, keys: [k]}]`)
		sink, err := OpenSink(cfg.Caches["c"])
		require.NoError(t, err)
		require.NoError(t, sink.Close())
	}
}
