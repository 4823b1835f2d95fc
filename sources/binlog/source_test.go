package binlog

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/misuse"
)

func TestMisuseIsRefusedBeforeAnyServerIsAsked(t *testing.T) {
	_, err := New(Options{})
	require.Error(t, err)

	s, err := New(Options{Address: "127.0.0.1:1"})
	require.NoError(t, err)
	require.NoError(t, s.Close())
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, s.Stream(ctx, sources.Range{}, nil), misuse.ErrNoEmit)
	_, err = s.AwaitReplicas(ctx, sources.Position{})
	require.ErrorIs(t, err, misuse.ErrNoPosition)
	_, err = s.Query(ctx, sources.Query{Match: []string{"id"}, Limit: 1})
	require.ErrorContains(t, err, "one argument for each")
	_, err = s.Query(ctx, sources.Query{Limit: -1})
	require.ErrorContains(t, err, "negative")
}
