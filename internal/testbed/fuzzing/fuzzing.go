// Package fuzzing holds a parser to work in proportion to its input, for fuzz tests.
package fuzzing

import (
	"runtime"
	"strings"
	"testing"
	"time"
)

// What an input may cost: so much in any case, and so much more for each of its bytes.
const (
	baseBytes    = 128 << 20
	bytesPerByte = 400
	// The time only ends a search that would otherwise hang.
	patience = 30 * time.Second
)

// Within fails a test if parse allocates more than an input of some size may, or does not return.
func Within(t testing.TB, size int, parse func()) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	watchdog := time.AfterFunc(patience, func() { panic("a parser does not return: " + t.Name()) })
	parse()
	watchdog.Stop()
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; spent > uint64(baseBytes+bytesPerByte*size) {
		t.Fatalf("an input of %d bytes took %d MiB", size, spent>>20)
	}
}

// Inflated returns text with a stretch of it repeated, up to about a megabyte. A fuzzer seldom finds long inputs by itself.
func Inflated(text string, from, length uint8) string {
	start := min(int(from), len(text))
	stretch := text[start:min(start+int(length), len(text))]
	return text[:start] + strings.Repeat(stretch, 1<<20/max(len(stretch), 1)) + text[start:]
}
