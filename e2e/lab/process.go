package lab

import (
	"cmp"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/gofrs/flock"
)

// Port reserves a port below the ephemeral range, so that no client's socket
// takes it while its server restarts.
func Port(t T) string {
	t.Helper()
	Must(t, os.MkdirAll(cacheDir("ports"), 0o755))
	for range 1000 {
		port := strconv.Itoa(20000 + rand.N(10000))
		lock := flock.New(cacheDir("ports", port))
		if ok, _ := lock.TryLock(); !ok {
			continue
		}
		if isFree(port) {
			t.Cleanup(func() { _ = lock.Close() })
			return port
		}
		_ = lock.Close()
	}
	t.Fatalf("no port from 20000 to 29999 is free")
	return ""
}

func isFree(port string) bool {
	// A child that is started meanwhile would inherit the listener, and hold the port until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	l, err := net.Listen("tcp", Loopback(port))
	return err == nil && l.Close() == nil
}

// Loopback returns the address of a port.
func Loopback(port string) string { return "127.0.0.1:" + port }

// A Process is a program that can be stopped and started again. It is killed
// when its T ends.
type Process struct {
	// Addr and Port are where it listens, and Dir holds its files.
	Addr, Port, Dir string
	// Cmd is copied for each start.
	Cmd *exec.Cmd
	// Ready returns nil once it serves.
	Ready func() error

	t       T
	running *exec.Cmd
	exited  chan struct{}
	// signalled says that it has been stopped or frozen at some time.
	signalled atomic.Bool
}

// NewProcess returns a Process with a port and a directory, and no command yet.
func NewProcess(t T) *Process {
	t.Helper()
	tests.admit(t)
	p := &Process{t: t, Port: Port(t), Dir: Dir(t)}
	p.Addr = Loopback(p.Port)
	p.Ready = func() error {
		c, err := net.Dial("tcp", p.Addr)
		if err != nil {
			return err
		}
		return c.Close()
	}
	t.Cleanup(p.Kill)
	return p
}

// Path returns the path of one of p's files.
func (p *Process) Path(name string) string { return filepath.Join(p.Dir, name) }

// Write makes one of p's files, and returns its path.
func (p *Process) Write(name, content string) string {
	p.t.Helper()
	Must(p.t, os.WriteFile(p.Path(name), []byte(content), 0o600))
	return p.Path(name)
}

// Launch starts p and does not wait for it.
func (p *Process) Launch() {
	p.t.Helper()
	log, err := p.OpenLog()
	Must(p.t, err)
	defer log.Close()
	cmd := &exec.Cmd{Path: p.Cmd.Path, Args: p.Cmd.Args, Env: p.Cmd.Env, Err: p.Cmd.Err, Dir: cmp.Or(p.Cmd.Dir, p.Dir), Stdout: log, Stderr: log, SysProcAttr: dieWithParent()}
	Must(p.t, cmd.Start())
	exited := make(chan struct{})
	p.running, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // Wait reports the status
		close(exited)
	}()
}

// Start starts p and waits until it is ready.
func (p *Process) Start() {
	p.t.Helper()
	p.Launch()
	p.AwaitReady()
}

// AwaitReady waits until p is ready.
func (p *Process) AwaitReady() {
	p.t.Helper()
	Await(p.t, filepath.Base(p.Cmd.Path)+" to start", func() error {
		select {
		case <-p.exited:
			log := p.Log()
			p.t.Fatalf("%s exited:\n%s", p.Cmd.Path, log[max(len(log)-4000, 0):])
		default:
		}
		return p.Ready()
	})
}

// Signal sends a signal, unless p has exited. After SIGSTOP it returns once p is frozen.
func (p *Process) Signal(s syscall.Signal) {
	p.signalled.Store(true)
	if p.running != nil && p.running.Process.Signal(s) == nil && s == syscall.SIGSTOP {
		awaitStop(p.PID())
	}
}

// Wait waits for p to exit, and returns how it did.
func (p *Process) Wait() *os.ProcessState {
	<-p.exited
	return p.running.ProcessState
}

// Kill ends p at once.
func (p *Process) Kill() {
	if p.running != nil {
		p.Signal(syscall.SIGKILL)
		p.Wait()
	}
}

// Stop asks p to end, and returns its exit status.
func (p *Process) Stop() int {
	p.Signal(syscall.SIGTERM)
	return p.Wait().ExitCode()
}

// PID returns the id of the running process.
func (p *Process) PID() int { return p.running.Process.Pid }

// OpenLog opens the file of p's output, for adding to it.
func (p *Process) OpenLog() (*os.File, error) {
	return os.OpenFile(p.Path("output.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
}

// Log returns all that p has printed.
func (p *Process) Log() string {
	log, _ := os.ReadFile(p.Path("output.log")) // empty before the first start
	return string(log)
}
