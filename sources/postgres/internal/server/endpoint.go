// Package server connects to one PostgreSQL server, and asks it about itself and its slots.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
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
	"row_security": "off", // a policy that would hide rows is then an error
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
	c.Host, c.Port, c.TLSConfig, c.Fallbacks = hosts[0].Host, hosts[0].Port, hosts[0].TLSConfig, hosts[1:]
	return c, nil
}

func (e Endpoint) adapt(h *pgconn.FallbackConfig) {
	if host, port, err := net.SplitHostPort(e.Replica); err == nil {
		number, _ := strconv.ParseUint(port, 10, 16) // the configuration has checked it
		h.Host, h.Port = host, uint16(number)
		if h.TLSConfig != nil {
			h.TLSConfig.ServerName = host
		}
	}
	if e.TLS != nil {
		h.TLSConfig = e.TLS.Clone()
		h.TLSConfig.ServerName = cmp.Or(e.TLS.ServerName, h.Host)
	}
}

// Pool returns up to size connections, which are made when they are needed.
func (e Endpoint) Pool(size int32) (*pgxpool.Pool, error) {
	c, err := pgxpool.ParseConfig("")
	if err != nil {
		return nil, err
	}
	// A short life has the pool follow an address that comes to lead to another server.
	c.MaxConns, c.MaxConnLifetime, c.HealthCheckPeriod = size, time.Minute, 10*time.Second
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
	maps.Copy(c.RuntimeParams, map[string]string{"replication": "database", "wal_sender_timeout": SenderTimeout.String(), "statement_timeout": "0", "lock_timeout": "0"})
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
