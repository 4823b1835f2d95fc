package topic

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/sources"
)

func TestVersion1IsReadAndWritten(t *testing.T) {
	stored := sources.Position{Text: "canal-a:0:12,canal-a:1:0", State: golden.Read(t, "position.v1.json")}
	p, err := decodePosition(stored)
	require.NoError(t, err)
	require.Equal(t, stored, p.encode())
	for _, other := range []string{`{"v":2,"topics":{}}`, `{"v":1,"gtids":""}`} {
		_, err = decodePosition(sources.Position{State: []byte(other)})
		require.Error(t, err)
	}
}

func TestAPositionHasReachedAnotherOnlyInEveryPartition(t *testing.T) {
	at := func(text string) sources.Position {
		marks, err := parseMarks(text)
		require.NoError(t, err)
		return position{marks: marks}.encode()
	}
	s := &Source{}
	require.True(t, s.Reached(at("a:0:5, a:1:2"), at("a:0:5,a:1:1,b:0:0")))
	require.False(t, s.Reached(at("a:0:9,a:1:0"), at("a:0:5,a:1:1")))
	require.False(t, s.Reached(at("start"), at("a:0:1")))
	require.False(t, s.Reached(sources.Position{}, at("start")))
	for _, text := range []string{"a:0", "a:0:-1", "a:x:1", "a:0:1,"} {
		_, err := parseMarks(text)
		require.Error(t, err, text)
	}
}
