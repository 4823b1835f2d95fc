package cacheaside

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
)

func TestVersion1IsReadAndWritten(t *testing.T) {
	var e entry
	stored := golden.Read(t, "entry.v1.json")
	require.NoError(t, json.Unmarshal(stored, &e))
	require.True(t, e.filled())
	require.Equal(t, stored, e.encode())
}
