package position

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/sources"
)

func TestVersion1IsReadAndWritten(t *testing.T) {
	stored := sources.Position{Text: "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5:red:2", State: golden.Read(t, "position.v1.json")}
	p, err := Decode(stored)
	require.NoError(t, err)
	again, err := p.Encode()
	require.NoError(t, err)
	require.Equal(t, stored, again)

	_, err = Decode(sources.Position{State: []byte(`{"v":2}`)})
	require.ErrorContains(t, err, "checkpoint set")
}
