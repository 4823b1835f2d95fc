package main

import (
	"os"
	"runtime/debug"
)

const (
	ballastMiB = 12
	// softLimit leaves 190 MiB beside the ballast. With the pages of the program's own file, a worker then stays within the chart's 256 MiB.
	softLimit = (ballastMiB + 190) << 20
)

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
