package lab

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A Map is part of a configuration.
type Map map[string]any

// With returns m with other's entries on top.
func (m Map) With(other Map) Map {
	merged := Map{}
	maps.Copy(merged, m)
	maps.Copy(merged, other)
	return merged
}

// A Worker is the real binary with a configuration. It is ready when /readyz says so.
type Worker struct{ *Process }

// NewWorker returns a worker that has not started. Args follow `run`.
func NewWorker(t T, binary string, config Map, args ...string) *Worker {
	t.Helper()
	w := &Worker{NewProcess(t)}
	w.Configure(config)
	w.Cmd = exec.Command(binary, append([]string{"run"}, args...)...)
	// A zone unlike the servers' shows where local time leaks into a key. The collector runs as it does by default.
	w.Cmd.Env = append(os.Environ(), "TZ=Asia/Tokyo", "GOGC=", "GOMEMLIMIT=", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	w.Ready = func() error {
		_, err := w.Get("/readyz")
		return err
	}
	return w
}

// Configure writes the configuration for the next start or command.
func (w *Worker) Configure(config Map) {
	w.t.Helper()
	text, err := yaml.Marshal(Map{"version": 1, "http": Map{"listen": w.Addr}}.With(config))
	Must(w.t, err)
	w.Write("invalidator.yaml", string(text))
}

// Command returns another command of the binary, with w's configuration.
func (w *Worker) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(w.Cmd.Path, args...)
	cmd.Dir, cmd.Env = w.Dir, w.Cmd.Env
	return cmd
}

// Get returns a page of the worker, and an error unless its status is 200.
func (w *Worker) Get(path string) (string, error) {
	reply, err := (&http.Client{Timeout: patience}).Get("http://" + w.Addr + path)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, reply.Status, body)
	}
	return string(body), err
}

// Metric sums the series of a metric that have all the labels, given as name="value".
func (w *Worker) Metric(name string, labels ...string) float64 {
	w.t.Helper()
	sum, err := w.Scrape(name, labels...)
	Must(w.t, err)
	return sum
}

// Scrape is Metric for a wait, which must outlast a dropped connection.
func (w *Worker) Scrape(name string, labels ...string) (sum float64, err error) {
	page, err := w.Get("/metrics")
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(page) {
		fits := strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ")
		for _, label := range labels {
			fits = fits && strings.Contains(line, label)
		}
		if fits {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			if err != nil {
				return 0, err
			}
			sum += value
		}
	}
	return sum, nil
}

// PeakMemory returns the most bytes that p has had resident. It needs Linux.
func (p *Process) PeakMemory() (bytes int64) {
	p.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	Must(p.t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &bytes)
	Must(p.t, err)
	return bytes << 10
}

// CheckpointBytes returns the size of a source's checkpoint in the default state_dir.
func (w *Worker) CheckpointBytes(source string) int {
	w.t.Helper()
	files, err := filepath.Glob(w.Path("*/checkpoints/source." + source + "*"))
	if len(files) != 1 {
		w.t.Fatalf("the checkpoints of %s are %v (%v)", source, files, err)
	}
	stored, err := os.ReadFile(files[0])
	Must(w.t, err)
	return len(stored)
}
