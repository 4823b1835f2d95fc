package main

import (
	"os"
	"runtime/debug"
)

// paceCollector has garbage collected often, which keeps the peak low, and is cheap since what waits
// is packed. The ballast stops a small heap from being collected all the time. It is never written to, so it
// takes no real memory. It comes in parts, since Go clears all of an allocation if one of its pages has been used.
func paceCollector() (ballast [][]byte) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	for range 32 {
		ballast = append(ballast, make([]byte, 1<<20))
	}
	debug.SetGCPercent(35)
	return ballast
}
