package lab

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"
)

const (
	// So many tests may run however busy the machine is. Further ones wait for at most longestTurn each.
	alwaysAdmitted, longestTurn = 4, 10 * time.Second
	// threadsPerCPU is the load up to which a further test is let in.
	threadsPerCPU = 3
	// The load is the mean of so many samples, which lie so far apart.
	loadSamples, loadPause = 10, 20 * time.Millisecond
)

// An admission lets a test begin only while the machine has time for it. Most tests mostly wait, so many
// can run at once. But when they outgrow the processors, all take longer, and idle servers use up the rest.
type admission struct {
	turn sync.Mutex

	mu sync.Mutex
	// running holds the names of the tests that have been let in.
	running map[string]bool
}

var tests = admission{running: map[string]bool{}}

// admit is called before a test gets a server. It returns at once for one that has been let in, and for its subtests.
func (a *admission) admit(t T) {
	test, named := t.(interface{ Name() string })
	if !named || a.has(test.Name()) {
		return
	}
	a.turn.Lock()
	defer a.turn.Unlock()
	for started := time.Now(); a.count() >= alwaysAdmitted && time.Since(started) < longestTurn; {
		if load() <= threadsPerCPU*float64(runtime.NumCPU()) {
			break
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.running[test.Name()] = true
	t.Cleanup(func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.running, test.Name())
	})
}

func (a *admission) has(name string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for other := range a.running {
		if name == other || strings.HasPrefix(name, other+"/") {
			return true
		}
	}
	return false
}

func (a *admission) count() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.running)
}

// load returns how many other threads want a processor. It is 0 on a system that does not tell.
func load() float64 {
	sum := 0
	for range loadSamples {
		time.Sleep(loadPause)
		text, _ := os.ReadFile("/proc/loadavg")
		var average float64
		runnable := 1 // which is this one
		_, _ = fmt.Sscanf(string(text), "%f %f %f %d/", &average, &average, &average, &runnable)
		sum += runnable - 1
	}
	return float64(sum) / loadSamples
}
