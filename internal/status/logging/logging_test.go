package logging

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestRepeatedErrorsAreCountedAndSecretsHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := New(&out, "info", "text", strings.NewReplacer("password", "[hidden]").Replace)
		for i := range 101 {
			log.Warn("away", "cache", "a", "error", fmt.Errorf("port %d", i))
			time.Sleep(quiet / 100)
		}
		log.With("cache", "b").Warn("away", "error", errors.New("bad password"))
		lines := strings.Split(strings.TrimSpace(out.String()), "\n")
		require.Len(t, lines, 3)
		require.Contains(t, lines[1], "repeats=99")
		require.Contains(t, lines[2], `error="bad [hidden]"`)
	})
}
