package memcache

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sinks"
)

func TestMisuseIsRefusedWithItsCause(t *testing.T) {
	_, err := New(Options{Addresses: []string{"no-port"}})
	require.ErrorContains(t, err, "missing port")

	s, err := New(Options{Addresses: []string{"127.0.0.1:1"}})
	require.NoError(t, err)
	result, err := s.Delete(t.Context(), []sinks.Delete{{Op: sinks.OpPattern, Key: "p:*"}})
	require.NoError(t, err)
	require.ErrorContains(t, result.Failures[0].Err, "only whole keys")
}
