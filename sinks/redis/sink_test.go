package redis

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sinks"
)

func TestNewRefusesOptionsThatItWouldIgnore(t *testing.T) {
	one := []string{"127.0.0.1:1"}
	for _, opts := range []Options{
		{}, {Addresses: []string{""}}, {Addresses: append(one, "127.0.0.1:2")}, {Addresses: one, DB: -1},
		{Addresses: one, Cluster: true, DB: 1}, {Addresses: one, Cluster: true, MasterName: "main"},
	} {
		_, err := New(opts)
		require.Error(t, err, "%+v", opts)
	}
}

func TestWhatIsNeitherAKeyNorAFieldIsRefusedUnsent(t *testing.T) {
	s, err := New(Options{Addresses: []string{"127.0.0.1:1"}})
	require.NoError(t, err)
	require.NoError(t, s.Close()) // whatever were sent would fail
	result, err := s.Delete(t.Context(), []sinks.Delete{{Op: sinks.OpPattern, Key: "p:*"}, {Op: 9, Key: "p:1"}})
	require.NoError(t, err)
	require.Equal(t, []sinks.Failure{{Index: 0, Err: errOp, Permanent: true}, {Index: 1, Err: errOp, Permanent: true}}, result.Failures)
}
