//go:build e2e && soak

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/e2e/lab/strain"
)

func TestNoNumberOfRulesCachesOrRowsOutgrowsTheWorker(t *testing.T) {
	for _, situation := range strain.All { // one after the other, since each fills the machine
		t.Run(situation.Name, func(t *testing.T) {
			peak := situation.Run(t, plainBinary(), servers.Postgres(t, lab.PostgreSQL), lab.Map{})
			t.Log("peak MiB:", peak>>20)
			require.Less(t, peak, int64(chartLimit))
		})
	}
}
