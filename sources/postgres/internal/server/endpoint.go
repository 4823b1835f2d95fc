// Package server connects to one PostgreSQL server, and asks it about itself and its slots.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// AskTimeout bounds a question that reads no table.
const AskTimeout = 10 * time.Second

// pinned are the settings of every session. Values are printed by them, whatever the database's own are.
var pinned = map[string]string{
	"datestyle": "ISO", "timezone": "UTC", "intervalstyle": "postgres", "bytea_output": "hex", "extra_float_digits": "3", "lc_monetary": "C",
	"client_encoding": "UTF8", "standard_conforming_strings": "on", "client_min_messages": "warning",
	"idle_session_timeout": "0",   // a connection that is given up may not be had again
	"row_security":         "off", // a policy that would hide rows is then an error
}

// An Endpoint says how to reach a server.
type Endpoint struct {
	// URI gives that of each new connection.
	URI func() (string, error)
	// TLS, if set, replaces what the URI says of it.
	TLS *tls.Config
	// Replica, if set, is the host:port to use instead of the URI's primary.
	Replica string
}

// config reads the URI as it is now, and sets what the worker relies on. Unless it is for a replica, it accepts only a primary.
func (e Endpoint) config() (*pgx.ConnConfig, error) {
	uri, err := e.URI()
	if err != nil {
		return nil, err
	}
	c, err := pgx.ParseConfig(uri)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(c.RuntimeParams, func(name, _ string) bool { return pinned[strings.ToLower(name)] != "" })
	maps.Copy(c.RuntimeParams, pinned)
	c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], "invalidator")
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, AskTimeout/2)
	c.ValidateConnect = nil
	if e.Replica == "" {
		c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	hosts := append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}}, c.Fallbacks...)
	for _, h := range hosts {
		e.adapt(h)
	}
	c.Host = hosts[0].Host
	c.Port = hosts[0].Port
	c.TLSConfig = hosts[0].TLSConfig
	c.Fallbacks = hosts[1:]
	return c, nil
}

func (e Endpoint) adapt(h *pgconn.FallbackConfig) {
	if host, port, err := net.SplitHostPort(e.Replica); err == nil {
		number, _ := strconv.ParseUint(port, 10, 16) // the configuration has checked it
		h.Host = host
		h.Port = uint16(number)
		if h.TLSConfig != nil {
			h.TLSConfig.ServerName = host
		}
	}
	if e.TLS != nil {
		h.TLSConfig = e.TLS.Clone()
		h.TLSConfig.ServerName = cmp.Or(e.TLS.ServerName, h.Host)
	}
}

// Hosts lists the addresses in the URI.
func (e Endpoint) Hosts() (addresses []string, _ error) {
	c, err := e.config()
	if err != nil {
		return nil, err
	}
	for _, h := range append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port}}, c.Fallbacks...) {
		addresses = append(addresses, net.JoinHostPort(h.Host, strconv.Itoa(int(h.Port))))
	}
	return slices.Compact(addresses), nil // each is there twice if TLS is only preferred
}

// Connect opens one connection.
func (e Endpoint) Connect(ctx context.Context) (*pgx.Conn, error) {
	c, err := e.config()
	if err != nil {
		return nil, err
	}
	return pgx.ConnectConfig(ctx, c)
}

// withoutTimeouts lifts those that the database sets for its applications. The worker has its own.
// It is a query since transaction_timeout exists only from version 17.
const withoutTimeouts = `SELECT set_config(name, '0', false) FROM pg_settings
	WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout')`

// A Purpose says what the connections of a pool are for.
type Purpose int

// The purposes.
const (
	// Own is one connection for the worker's own questions. It is kept for good, since an application may take all others.
	Own Purpose = iota
	// Lookups are those for the queries of rules, under the database's own timeouts. They are kept while they are used.
	Lookups
	// Following is one that is renewed each minute, so that it follows an address that comes to lead to another server.
	Following
)

const (
	maxLookupConnections = 16
	forGood              = 100 * 365 * 24 * time.Hour
)

// Pool returns connections that are made when they are needed.
func (e Endpoint) Pool(purpose Purpose) (*pgxpool.Pool, error) {
	c, err := pgxpool.ParseConfig("")
	if err != nil {
		return nil, err
	}
	c.MaxConns = 1
	c.MaxConnLifetime = forGood
	c.HealthCheckPeriod = 10 * time.Second
	switch purpose {
	case Own:
		c.MaxConnIdleTime = forGood
		c.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			return conn.PgConn().Exec(ctx, withoutTimeouts).Close()
		}
	case Lookups:
		c.MaxConns = maxLookupConnections
		c.MaxConnIdleTime = 5 * time.Minute
	case Following:
		c.MaxConnLifetime = time.Minute
	}
	c.BeforeConnect = func(_ context.Context, next *pgx.ConnConfig) error {
		now, err := e.config()
		if err == nil {
			*next = *now
		}
		return err
	}
	return pgxpool.NewWithConfig(context.Background(), c)
}

// SenderTimeout is how long the server keeps the slot of a worker that has fallen silent.
const SenderTimeout = 20 * time.Second

// Replicate opens a connection that can stream from a slot.
func (e Endpoint) Replicate(ctx context.Context) (*pgconn.PgConn, error) {
	c, err := e.config()
	if err != nil {
		return nil, err
	}
	c.RuntimeParams["replication"] = "database"
	c.RuntimeParams["wal_sender_timeout"] = SenderTimeout.String()
	c.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error { return conn.Exec(ctx, withoutTimeouts).Close() }
	return pgconn.ConnectConfig(ctx, &c.Config)
}

// Code returns the SQLSTATE of an error that the server sent, or "".
func Code(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// IsDataError reports whether the server could not read or print some value. Such an error quotes the value.
func IsDataError(err error) bool { return strings.HasPrefix(Code(err), "22") }

// IsPassing reports whether what the server refused may succeed when it is tried again.
func IsPassing(err error) bool {
	const (
		connection       = "08"
		deadlock         = "40"
		shortOfSomething = "53"
		stopping         = "57"
		locked           = "55P03"
	)
	code := Code(err)
	hasClass := func(class string) bool { return strings.HasPrefix(code, class) }
	return slices.ContainsFunc([]string{connection, deadlock, shortOfSomething, stopping, locked}, hasClass)
}
