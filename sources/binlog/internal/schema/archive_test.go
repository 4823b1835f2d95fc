package schema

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
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

type mapStore map[string][]byte

func (s mapStore) Get(_ context.Context, id string) ([]byte, error) { return s[id], nil }

func (s mapStore) Put(_ context.Context, id string, value []byte) error {
	s[id] = value
	return nil
}

func TestDefinitionsComeBackAndThePositionStaysSmall(t *testing.T) {
	schemas, at := mapStore{}, &position.Position{}
	archive := &Archive{Store: schemas, Watches: sources.Watches{{Table: sources.Table{DB: "t", Name: "*"}}}, Logger: slog.New(slog.DiscardHandler)}
	h := &History{scope: Scope{Watches: archive.Watches}, sure: ddl.Schema{}, listed: true}
	random := rand.New(rand.NewPCG(1, 2))
	deltas := 0
	for i := range 150 {
		for range 4 {
			query := []string{"CREATE TABLE p%d (id INT)", "CREATE TABLE p%d (n TEXT)", "ALTER TABLE p%d ADD a INT", "DROP TABLE p%d"}[random.IntN(4)]
			h.sure.Apply(fmt.Sprintf(query, random.IntN(1000)), ddl.Context{DB: "t"})
		}
		h.unsaved = true
		_, err := archive.Save(t.Context(), h, at)
		require.NoError(t, err)
		require.LessOrEqual(t, len(at.Schema), 2)
		deltas += len(at.Schema) - 1
		read, err := archive.read(t.Context(), at.Schema)
		require.NoError(t, err)
		require.Equal(t, h.sure, read.tables, "round %d", i)
		require.True(t, read.listed)
	}
	require.Positive(t, deltas)

	archive.Watches = append(archive.Watches, sources.Watch{Table: sources.Table{DB: "o", Name: "p"}})
	read, err := archive.read(t.Context(), at.Schema)
	require.NoError(t, err)
	require.False(t, read.listed, "the new watch's table was not looked for")

	schemas[at.Schema[0]] = schemas[at.Schema[0]][:20]
	read, err = archive.read(t.Context(), at.Schema)
	require.NoError(t, err)
	require.Nil(t, read.tables, "a part is worse than nothing")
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
