// Package lab gets, starts and stops the real servers on which the tests, the
// demo and the benchmark run. Everything listens on loopback and needs no root.
package lab

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"
)

// T is the part of testing.TB that the lab needs.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// A Session is a T for a whole program.
type Session struct {
	mu       sync.Mutex
	cleanups []func()
	exiting  sync.Mutex
}

// NewSession returns a Session that also cleans up after an interrupt.
func NewSession() *Session {
	s := &Session{}
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, func() { s.Exit(1) })
	return s
}

// Helper implements T.
func (*Session) Helper() {}

// Fatalf prints a message, cleans up and ends the program.
func (s *Session) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	s.Exit(1)
}

// Cleanup implements T.
func (s *Session) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

// Exit cleans up and ends the program.
func (s *Session) Exit(status int) {
	s.exiting.Lock()
	s.mu.Lock()
	cleanups := slices.Clone(s.cleanups)
	s.mu.Unlock()
	for _, f := range slices.Backward(cleanups) {
		f()
	}
	os.Exit(status)
}

// Within runs f with a T whose cleanups are made as soon as f returns.
func (s *Session) Within(f func(T)) {
	scope := &stock{T: s}
	discard := sync.OnceFunc(scope.discard)
	s.Cleanup(discard)
	f(scope)
	discard()
}

// Must fails t if err is set.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// patience only ends a wait that would never end. It says nothing about speed.
const patience = 2 * time.Minute

// Await calls try until it succeeds.
func Await(t T, what string, try func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", patience, what, err)
		}
		time.Sleep(pause)
	}
}

// Dir returns an empty directory that is removed afterwards.
func Dir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "invalidator-")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
