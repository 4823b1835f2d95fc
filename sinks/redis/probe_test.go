package redis

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
)

func TestTheMemoOfVersion1TellsTheSameProcessFromAnother(t *testing.T) {
	s := New(Options{Addresses: []string{"127.0.0.1:6379"}})

	defer s.Close()
	offline, cancel := context.WithCancel(t.Context())
	cancel()
	stored := golden.Read(t, "memo.v1.json")
	require.Equal(t, stored, s.Probe(offline, stored).Identities)
	for name, c := range map[string]struct {
		reply  info
		lapsed bool
	}{
		"the same":        {info{"run_id": "aaaa", "db0": "keys=1", "rdb_last_load_keys_loaded": "1"}, false},
		"restarted empty": {info{"run_id": "bbbb", "db0": "keys=1", "rdb_last_load_keys_loaded": "0"}, false},
		"from a snapshot": {info{"run_id": "bbbb", "db0": "keys=1", "rdb_last_load_keys_loaded": "1"}, true},
		"promoted unseen": {info{"run_id": "bbbb", "db0": "keys=1", "rdb_last_load_keys_loaded": "0", "master_replid2": "cccc"}, true},
	} {
		_, lapsed := s.lapse(c.reply)
		require.Equal(t, c.lapsed, lapsed, name)
	}
}

func TestTheReplicationIDsOfVersion1TellAProcessThatWasAReplicaMeanwhile(t *testing.T) {
	s := New(Options{Addresses: []string{"127.0.0.1:1"}})
	require.NoError(t, s.Close())
	stored := golden.Read(t, "memo.v1.replication.json")
	require.Equal(t, stored, s.Probe(t.Context(), stored).Identities)
	for former, lapsed := range map[string]bool{"0000": false, "9999": true} {
		_, got := s.lapse(info{"run_id": "aaaa", "master_replid": "2222", "master_replid2": former, "db0": "keys=1"})
		require.Equal(t, lapsed, got, former)
	}
}
