package packed

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sinks"
)

func TestAnyDeletesComeBackAsTheyWere(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	text := func() string { return []string{"", "", "a", "\xff\x00", strings.Repeat("long", 5000)}[r.IntN(5)] }
	var want []sinks.Delete
	var all Deletes
	for range 200 {
		list := make([]sinks.Delete, r.IntN(5))
		for i := range list {
			list[i] = sinks.Delete{Op: sinks.Op(r.IntN(13)), Key: text(), Field: text(), Rule: text(), Node: text()}
		}
		want, all = append(want, list...), all+Pack(list)
	}
	require.Equal(t, want, all.Unpack(nil))

	var kinds []Kind
	for _, d := range want {
		kinds = append(kinds, Kind{d.Op, d.Rule})
	}
	require.Equal(t, slices.Compact(kinds), slices.Compact(slices.Collect(all.Kinds)))
}
