package kafka

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
)

func TestVersion1OfAValueInPartsIsRead(t *testing.T) {
	records := map[string][]byte{"k": append([]byte{0}, golden.Read(t, "head.v1.json")...), "\x00A-0": []byte("one "), "\x00A-1": []byte("value")}
	require.Equal(t, "one value", string(join(records, "k")))
	delete(records, "\x00A-0")
	require.Nil(t, join(records, "k"))
}

func TestAnyValueComesBackFromItsRecords(t *testing.T) {
	for _, value := range [][]byte{[]byte("{}"), append([]byte{0}, golden.Read(t, "head.v1.json")...), bytes.Repeat([]byte("ab"), maxPartBytes+1)} {
		records := map[string][]byte{}
		for _, r := range split("k", value) {
			require.LessOrEqual(t, len(r.Value), maxPartBytes)
			records[string(r.Key)] = r.Value
		}
		require.True(t, bytes.Equal(value, join(records, "k")))
	}
}
