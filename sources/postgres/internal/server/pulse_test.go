package server

import (
	"crypto/tls"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASnapshotHidesWhatRunsOrLiesPastItsEndAlsoWhereIDsWrap(t *testing.T) {
	require.Equal(t, []uint32{812}, Snapshot("812:812:").Hides([]uint32{811, 812}))
	require.Equal(t, []uint32{10, 14, 15}, Snapshot("10:15:10,14").Hides([]uint32{9, 10, 11, 14, 15}))
	require.Equal(t, []uint32{1<<32 - 1, 5}, Snapshot("4294967295:4294967301:4294967295").Hides([]uint32{1<<32 - 2, 1<<32 - 1, 4, 5}))
	require.Equal(t, []uint32{7}, Snapshot("").Hides([]uint32{7}))
}

func TestSettingsOfAURIDoNotChangeHowValuesArePrintedOrTurnTLSOff(t *testing.T) {
	e := Endpoint{TLS: &tls.Config{}, Replica: "replica:6432", URI: func() (string, error) { return "postgres://u@a,b/d?DateStyle=SQL&sslmode=prefer", nil }}
	c, err := e.config()
	require.NoError(t, err)
	require.NotContains(t, c.RuntimeParams, "DateStyle")
	require.Equal(t, "ISO", c.RuntimeParams["datestyle"])
	require.Equal(t, []any{"replica", uint16(6432), "replica"}, []any{c.Host, c.Port, c.TLSConfig.ServerName})
	for _, fallback := range c.Fallbacks {
		require.Equal(t, "replica", fallback.TLSConfig.ServerName)
	}
}
