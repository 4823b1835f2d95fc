package main

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheBallastTakesNoMemoryWhereTheHeapHasBeenUsed(t *testing.T) {
	t.Setenv("GOGC", "")
	t.Setenv("GOMEMLIMIT", "")
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	resident := func() int {
		statm, err := os.ReadFile("/proc/self/statm")
		require.NoError(t, err)
		var mapped, pages int
		_, err = fmt.Sscan(string(statm), &mapped, &pages)
		require.NoError(t, err)
		return pages * os.Getpagesize()
	}
	_ = resident() // so that nothing which lasts is placed after the used pages
	runtime.GC()
	runtime.KeepAlive(bytes.Repeat([]byte{1}, 4<<20))
	runtime.GC()
	before := resident()
	require.NotEmpty(t, paceCollector())
	require.Less(t, resident()-before, 12<<20)
}
