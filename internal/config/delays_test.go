package config

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestManyDelaysAreRoundedUpALittleAndFewAreLeftAlone(t *testing.T) {
	for count, worst := range map[int]float64{MaxDelays: 1, 300: 1.15} {
		c := &Cache{DeleteAgainAfter: []time.Duration{time.Second}, ruleDelays: map[string][]time.Duration{"none": {}}}
		for i := 1; i <= count; i++ {
			c.ruleDelays[strconv.Itoa(i)] = []time.Duration{time.Duration(i) * time.Second}
		}
		c.mergeDelays()
		require.LessOrEqual(t, len(c.AllDelays()), MaxDelays)
		require.Empty(t, c.Delays("none"))
		for i := 1; i <= count; i++ {
			ratio := c.Delays(strconv.Itoa(i))[0].Seconds() / float64(i)
			require.GreaterOrEqual(t, ratio, 1.0, "a repeat that comes early may not cover a slow reader")
			require.LessOrEqual(t, ratio, worst)
		}
	}
}
