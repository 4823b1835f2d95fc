package server

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
)

// WhoIsIt names one installation. MariaDB skips the comment, and has no UUID.
const WhoIsIt = "SELECT CONCAT_WS(' ', @@hostname, @@port, @@server_id /*!50700 , @@server_uuid */)"

// ErrMoved says that a connection reached another server than the one that is held.
var ErrMoved = errors.New("the address has come to lead to another server")

// A pin is a connector that keeps a pool on one server, wherever the address has
// come to lead. While a session reads a log, only a new session can move the pin,
// so lookups and waits ask the server whose log it is.
type pin struct {
	driver.Connector

	mu       sync.Mutex
	server   string
	sessions int
}

// Connect implements driver.Connector.
func (p *pin) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := p.dial(ctx)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sessions > 0 && conn.server != p.server {
		return nil, errors.Join(ErrMoved, conn.Close())
	}
	p.server = conn.server
	return conn, nil
}

// dial makes a connection, and asks it which server it has reached.
func (p *pin) dial(ctx context.Context) (*pinnedConn, error) {
	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
	defer cancel()
	raw, err := p.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	conn := &pinnedConn{driverConn: raw.(driverConn), pin: p}
	row := make([]driver.Value, 1)
	rows, err := conn.QueryContext(ctx, WhoIsIt, nil)
	if err == nil {
		err = rows.Next(row)
		conn.server = fmt.Sprintf("%s", row[0])
		err = errors.Join(err, rows.Close())
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// ask returns who answers at the address now, on a new connection.
func (p *pin) ask(ctx context.Context) (string, error) {
	conn, err := p.dial(ctx)
	if err != nil {
		return "", err
	}
	_ = conn.Close() // it has answered
	return conn.server, nil
}

// hold moves the pin to a server, and keeps it there until release is called.
func (p *pin) hold(server string) (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.server = server
	p.sessions++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.sessions--
	}
}

func (p *pin) isAt(server string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.server == server
}

// A driverConn is all that database/sql uses of the driver's connections.
type driverConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.SessionResetter
	driver.Validator
}

// A pinnedConn leaves its pool once the pin has moved.
type pinnedConn struct {
	driverConn
	pin    *pin
	server string
}

// ResetSession implements driver.SessionResetter, which is called before each reuse.
func (c *pinnedConn) ResetSession(ctx context.Context) error {
	if !c.pin.isAt(c.server) {
		return driver.ErrBadConn
	}
	return c.driverConn.ResetSession(ctx)
}
