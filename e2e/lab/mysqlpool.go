package lab

import (
	"context"
	"fmt"
	"strings"
	"sync"
)

// maxIdle bounds the servers of one kind that a MySQLPool keeps.
const maxIdle = 4

// A MySQLPool lends servers, since to start one costs more than most tests do.
// A borrower may change the database t and its own sessions, and nothing else.
type MySQLPool struct {
	// Owner outlives every borrower.
	Owner T

	mu   sync.Mutex
	idle map[string]chan *Process
}

// pooled fails as a borrower, and cleans up with the owner.
type pooled struct {
	T
	owner T
}

func (p pooled) Cleanup(f func()) { p.owner.Cleanup(f) }

// Borrow is StartMySQL, with a server that may have been used. It has that to itself until t ends.
func (p *MySQLPool) Borrow(t T, program Program, flags ...string) *MySQL {
	t.Helper()
	idle := p.idleOf(fmt.Sprint(program.name, flags))
	var server Process
	select {
	case used := <-idle:
		server = *used
	default:
		server = *StartMySQL(pooled{t, p.Owner}, program, flags...).Process
	}
	server.t = t
	m := &MySQL{Process: &server}
	m.wipe(program)
	m.DB = m.open("t")
	t.Cleanup(func() {
		select {
		case idle <- &server:
		default:
			server.Kill()
		}
	})
	return m
}

func (p *MySQLPool) idleOf(kind string) chan *Process {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle == nil {
		p.idle = map[string]chan *Process{}
	}
	if p.idle[kind] == nil {
		p.idle[kind] = make(chan *Process, maxIdle)
	}
	return p.idle[kind]
}

// wipe ends every session, and empties t and the log.
func (m *MySQL) wipe(program Program) {
	m.t.Helper()
	ctx, admin := context.Background(), m.open("")
	Await(m.t, "other sessions to end", func() error {
		var ids string
		err := admin.QueryRowContext(ctx, `SELECT COALESCE(GROUP_CONCAT(id), '') FROM information_schema.PROCESSLIST
			WHERE user IN ('root', ?) AND id <> CONNECTION_ID()`, User).Scan(&ids)
		if err != nil || ids == "" {
			return err
		}
		for id := range strings.SplitSeq(ids, ",") {
			_, _ = admin.ExecContext(ctx, "KILL "+id) // it may have ended meanwhile
		}
		return fmt.Errorf("there are %s", ids)
	})
	reset := "RESET BINARY LOGS AND GTIDS"
	if program.name == MariaDB.name || program.name == MySQL80.name {
		reset = "RESET MASTER"
	}
	_, err := admin.ExecContext(ctx, "DROP DATABASE t; CREATE DATABASE t; "+reset)
	Must(m.t, err)
	Must(m.t, admin.Close())
}
