package main

import (
	"os"
	"runtime/debug"
)

// ballastMiB takes no real memory. With the rest of softLimit and the program's own file, a worker stays within the chart's 256 MiB.
const ballastMiB, softLimit = 16, (16 + 190) << 20

// paceCollector has garbage collected often, which keeps the peak low, and is cheap since what waits
// is packed. The ballast stops a small heap from being collected all the time. It is never written to, so it
// takes no real memory. It comes in parts, since Go clears all of an allocation if one of its pages has been used.
func paceCollector() (ballast [][]byte) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	for range ballastMiB {
		ballast = append(ballast, make([]byte, 1<<20))
	}
	debug.SetGCPercent(35)
	debug.SetMemoryLimit(softLimit)
	return ballast
}
