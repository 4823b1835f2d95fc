package lab

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// maxIdle bounds the servers that a Pool keeps between borrowers.
	maxIdle = 16
	// wipeTimeout is how long a server has to become as new, before it is thrown away.
	wipeTimeout = 20 * time.Second
)

// A Pool lends database servers, since to start one costs more than most tests do.
// A borrower has its server to itself, and may do anything to it. Afterwards the server
// is wiped. It is thrown away if it has had a signal, or then differs from a new one.
type Pool struct {
	mu sync.Mutex
	// idle has the latest last.
	idle []*stock
}

// A lendable server can be made as good as new.
type lendable interface {
	// process is that of the server.
	process() *Process
	// lendTo makes the server ready for the borrower t.
	lendTo(t T)
	// wipe ends all sessions and removes all data. It returns a description of what
	// else a borrower can change, such as settings and users.
	wipe(ctx context.Context) (string, error)
}

// A stock is one server of a Pool. As the T that starts the server, it
// fails the first borrower and keeps the cleanups for itself.
type stock struct {
	T
	kind     string
	server   lendable
	asNew    string
	cleanups []func()
}

func (s *stock) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *stock) discard() {
	for _, f := range slices.Backward(s.cleanups) {
		f()
	}
}

// NewPool returns a Pool whose servers end with owner.
func NewPool(owner T) *Pool {
	p := &Pool{}
	owner.Cleanup(func() { p.trim(0) })
	return p
}

// MySQL is StartMySQL, with a server that may have been used.
func (p *Pool) MySQL(t T, program Program, flags ...string) *MySQL {
	t.Helper()
	return borrow(p, t, fmt.Sprint(program.name, flags), func(t T) *MySQL { return StartMySQL(t, program, flags...) })
}

// Postgres is StartPostgres, with a server that may have been used.
func (p *Pool) Postgres(t T, program Program, settings ...string) *Postgres {
	t.Helper()
	return borrow(p, t, fmt.Sprint(program.name, settings), func(t T) *Postgres { return StartPostgres(t, program, settings...) })
}

// Mongo is StartMongo of one node, with a server that may have been used. Its oplog keeps the entries of earlier borrowers.
func (p *Pool) Mongo(t T) *Mongo {
	t.Helper()
	return borrow(p, t, MongoDB.name, func(t T) *Mongo { return StartMongo(t, 1) })
}

func borrow[S lendable](p *Pool, t T, kind string, start func(T) S) S {
	t.Helper()
	tests.admit(t)
	s := p.take(kind)
	if s == nil {
		s = &stock{T: t, kind: kind}
	}
	t.Cleanup(func() { p.takeBack(s) })
	if s.server == nil {
		server := start(s)
		asNew, err := server.wipe(context.Background())
		Must(t, err)
		s.server = server
		s.asNew = asNew
	}
	s.server.lendTo(t)
	return s.server.(S)
}

// take returns nil if no server of that kind is idle.
func (p *Pool) take(kind string) *stock {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, s := range slices.Backward(p.idle) {
		if s.kind == kind {
			p.idle = slices.Delete(p.idle, i, i+1)
			return s
		}
	}
	return nil
}

func (p *Pool) takeBack(s *stock) {
	if !s.isReusable() {
		s.discard()
		return
	}
	p.mu.Lock()
	p.idle = append(p.idle, s)
	p.mu.Unlock()
	p.trim(maxIdle)
}

func (s *stock) isReusable() bool {
	if s.server == nil || s.server.process().signalled.Load() {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), wipeTimeout)
	defer cancel()
	now, err := s.server.wipe(ctx)
	return err == nil && now == s.asNew
}

// trim ends the servers that have been idle longest, until at most so many are left.
func (p *Pool) trim(keep int) {
	p.mu.Lock()
	excess := max(len(p.idle)-keep, 0)
	oldest := slices.Clone(p.idle[:excess])
	p.idle = slices.Delete(p.idle, 0, excess)
	p.mu.Unlock()
	for _, s := range oldest {
		s.discard()
	}
}
