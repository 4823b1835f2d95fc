package state

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
)

func TestATrailStaysShortAndCloseToEachRecentPosition(t *testing.T) {
	start := time.Unix(1_000_000, 0)
	const seconds, newRulesAt = 100_000, 40_000
	var trail Trail
	for n := range seconds {
		rules := fmt.Sprint(n >= newRulesAt)
		trail = trail.With(Step{fmt.Sprint(n), start.Add(time.Duration(n) * time.Second), rules})
	}
	require.Less(t, len(trail), 64)
	require.Equal(t, "0", trail[0].Position)
	end := trail[len(trail)-1].ReadAt
	for i, step := range trail[1:] {
		require.LessOrEqual(t, step.ReadAt.Sub(trail[i].ReadAt), max(end.Sub(step.ReadAt)/2, time.Second))
	}
	require.True(t, trail.HadOtherRules(start.Add((newRulesAt-2)*time.Second), "true"))
	require.False(t, trail.HadOtherRules(start.Add(newRulesAt*time.Second), "true"))
	require.True(t, trail.HadOtherRules(end, "newer"))
}

func TestACheckpointWithATrailIsReadAndWritten(t *testing.T) {
	text := bytes.TrimSpace(golden.Read(t, "checkpoint-trail.v1.json"))
	c, err := Snapshot{"source.s": text}.Checkpoint("s")
	require.NoError(t, err)
	require.Equal(t, Trail{{"0/16B3748", time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), "a1"}}, c.Trail)
	again, err := json.Marshal(c.stored())
	require.NoError(t, err)
	require.Equal(t, string(text), string(again))
}
