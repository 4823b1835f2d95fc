package barrier

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAMessageKeepsItsForm(t *testing.T) {
	golden, err := os.ReadFile("testdata/message-v1.json")
	require.NoError(t, err)
	written, err := json.Marshal(message{Version: messageVersion, Done: []string{"C"}, Questions: map[string]Part{
		"A": {Source: "shop", OnlyRead: true}, "B": {Cache: "objects", Partition: 2, End: 17, Repeats: true},
	}})
	require.NoError(t, err)
	require.JSONEq(t, string(golden), string(written))
}
