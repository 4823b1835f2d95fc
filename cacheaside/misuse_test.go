package cacheaside

import (
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/require"
)

func TestMisuseIsRefusedWhereItHappens(t *testing.T) {
	store := Memcached(memcache.New())
	for name, call := range map[string]func(){
		"New":       func() { New[int](nil, Options{}) },
		"TTL":       func() { New[int](store, Options{LeaseTTL: -time.Second}) },
		"Redis":     func() { Redis(nil) },
		"Memcached": func() { Memcached(nil) },
		"NewFilter": func() { NewFilter(nil, "f", 1, 0.1) },
		"NewLocal":  func() { NewLocal(nil, "c", 1) },
	} {
		require.Panics(t, call, name)
	}
	_, err := New[int](store, Options{}).Get(t.Context(), "k", nil)
	require.ErrorContains(t, err, "load is nil")
}
