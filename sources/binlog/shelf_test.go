package binlog

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

type mapShelf map[string][]byte

func (s mapShelf) Get(_ context.Context, id string) ([]byte, error) { return s[id], nil }

func (s mapShelf) Put(_ context.Context, id string, value []byte) error {
	s[id] = value
	return nil
}

func TestDefinitionsComeBackAndThePositionStaysSmall(t *testing.T) {
	src := &Source{opts: Options{Watches: sources.Watches{{Table: sources.Table{DB: "t", Name: "*"}}}, Logger: slog.New(slog.DiscardHandler)}}
	shelf := mapShelf{}
	h := &history{src: src, server: server{"lower_case_table_names": "0"}, sure: ddl.Schema{}, listed: true}
	s := &session{stream: &stream{Source: src, shelf: shelf}, ctx: t.Context(), history: h}
	random := rand.New(rand.NewPCG(1, 2))
	deltas := 0
	for i := range 150 {
		for range 4 {
			query := []string{"CREATE TABLE p%d (id INT)", "CREATE TABLE p%d (n TEXT)", "ALTER TABLE p%d ADD a INT", "DROP TABLE p%d"}[random.IntN(4)]
			h.sure.Apply(fmt.Sprintf(query, random.IntN(1000)), ddl.Context{DB: "t"})
		}
		h.unsaved = true
		require.NoError(t, s.shelve())
		require.LessOrEqual(t, len(s.at.Schema), 2)
		deltas += len(s.at.Schema) - 1
		read, err := s.unshelve(t.Context(), s.at.Schema)
		require.NoError(t, err)
		require.Equal(t, h.sure, read.schema, "round %d", i)
		require.True(t, read.listed)
	}
	require.Positive(t, deltas)

	src.opts.Watches = append(src.opts.Watches, sources.Watch{Table: sources.Table{DB: "o", Name: "p"}})
	read, err := s.unshelve(t.Context(), s.at.Schema)
	require.NoError(t, err)
	require.False(t, read.listed, "the new watch's table was not looked for")

	shelf[s.at.Schema[0]] = shelf[s.at.Schema[0]][:20]
	read, err = s.unshelve(t.Context(), s.at.Schema)
	require.NoError(t, err)
	require.Nil(t, read.schema, "a part is worse than nothing")
}

func TestVersion1OfDefinitionsIsReadAndWritten(t *testing.T) {
	text := golden.Read(t, "schema.v1.json")
	var stored storedSchema
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(&stored))
	again, readable := decodeSchema(stored.encode())
	require.True(t, readable)
	written, err := json.Marshal(again)
	require.NoError(t, err)
	require.JSONEq(t, string(text), string(written))
}
