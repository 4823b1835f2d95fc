package broker

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachConnectionLogsInWithThePasswordOfItsTime(t *testing.T) {
	for mechanism, greeting := range map[string]string{"plain": "\x00u\x00new", "oauthbearer": "n,,\x01auth=Bearer new\x01logicalCluster=lkc-1\x01\x01"} {
		password := "old"
		l, err := newLogin(Options{Mechanism: mechanism, User: "u", Extensions: map[string]string{"logicalCluster": "lkc-1"}, Password: func() (string, error) { return password, nil }})
		require.NoError(t, err)
		password = "new"
		_, sent, err := l.Start(t.Context())
		require.NoError(t, err)
		require.Equal(t, greeting, string(sent))
	}
}

func TestAPasswordThatCannotBeUsedIsNotQuoted(t *testing.T) {
	_, err := newLogin(Options{Mechanism: "scram-sha-256", User: "u", Password: func() (string, error) { return "hunter\x07", nil }})
	require.Error(t, err)
	require.NotContains(t, err.Error(), "hunter")
}
