package spool

import (
	"bytes"
	"io"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/memory"
	"github.com/invalidator/invalidator/sources"
)

func TestBytesComeBackInOrderWhereverTheyLay(t *testing.T) {
	want := make([]byte, 2*memory.Lists.Share()+12345)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	var s Spool
	var got bytes.Buffer
	for at := 0; at < len(want); at += 50_000 {
		_, err := s.Write(want[at:min(at+50_000, len(want))])
		require.NoError(t, err)
		require.Greater(t, memory.Lists.Room(), -100_000)
		_, err = io.CopyN(&got, &s, 1000)
		require.NoError(t, err)
	}
	require.NotNil(t, s.file)
	_, err := io.Copy(&got, &s)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got.Bytes()))
	s.Close()
	require.Equal(t, memory.Lists.Share(), memory.Lists.Room())
}

func TestRowsComeBackWholeAndInPages(t *testing.T) {
	list := sources.Value{Kind: sources.List, Subtype: sources.OneOf, Items: []sources.Value{{Kind: sources.Text, Text: "\xff\x00"}, {Kind: sources.Null}}}
	var want, got []Row
	var rows Rows
	defer rows.Close()
	for i := range 20_000 {
		row := Row{Set: i % 300, Values: []sources.Value{{Kind: sources.Instant, Text: strconv.Itoa(i), UnixMicro: int64(i - 5)}, list}[:i%3]}
		require.NoError(t, rows.Add(row.Set, row.Values))
		want = append(want, row)
	}
	require.Equal(t, len(want), rows.Len())
	for rows.Len() > 0 {
		page, err := rows.Take()
		require.NoError(t, err)
		require.Less(t, len(page), len(want)/4)
		got = append(got, page...)
	}
	require.Equal(t, want, got)
}
