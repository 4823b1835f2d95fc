package spool

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBytesComeBackInOrderWhereverTheyLay(t *testing.T) {
	want := make([]byte, 2*sharedBytes+12345)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	var s Spool
	var got bytes.Buffer
	for at := 0; at < len(want); at += 50_000 {
		_, err := s.Write(want[at:min(at+50_000, len(want))])
		require.NoError(t, err)
		require.Less(t, inMemory.Load(), int64(sharedBytes+100_000))
		_, err = io.CopyN(&got, &s, 1000)
		require.NoError(t, err)
	}
	require.NotNil(t, s.file)
	_, err := io.Copy(&got, &s)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got.Bytes()))
	s.Close()
	require.Zero(t, inMemory.Load())
}
