package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheLongestSecretIsHiddenWhole(t *testing.T) {
	c := Config{hider: &hider{fixed: []string{"", "pass", "password"}}}
	require.Equal(t, "bad [hidden]", c.Redact("bad password"))
}
