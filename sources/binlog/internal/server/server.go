// Package server holds the connections to one MySQL or MariaDB server, and asks it about
// itself: its settings, its log, its tables, and whether it is fit to be read. It reads
// neither events nor rows.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"time"

	driver "github.com/go-sql-driver/mysql"
)

// These bound the making of a connection, and a question about the server.
const (
	DialTimeout  = 5 * time.Second
	QueryTimeout = 30 * time.Second
)

// An Endpoint is an address and the login for it.
type Endpoint struct {
	Address, User string
	// Password gives that of each new connection.
	Password func() (string, error)
	TLS      *tls.Config
}

// A Server is whichever answers at an Endpoint, or the one that Hold keeps it at.
type Server struct {
	Endpoint Endpoint
	DB       *sql.DB
	// Snapshots holds other connections, whose sessions are set up for that.
	Snapshots *sql.DB

	pin *pin
}

// Open returns a Server. It does not connect yet.
func Open(e Endpoint) (*Server, error) {
	connector, err := e.connector()
	if err != nil {
		return nil, err
	}
	p := &pin{Connector: connector}
	return &Server{Endpoint: e, DB: pool(p), Snapshots: pool(p), pin: p}, nil
}

// Pool returns connections to whichever servers answer at e. It does not connect yet.
func (e Endpoint) Pool() (*sql.DB, error) {
	connector, err := e.connector()
	if err != nil {
		return nil, err
	}
	return pool(connector), nil
}

func (e Endpoint) connector() (sqldriver.Connector, error) {
	cfg := driver.NewConfig()
	cfg.Net = "tcp"
	cfg.Addr = e.Address
	cfg.User = e.User
	cfg.TLS = e.TLS
	cfg.AllowCleartextPasswords = e.TLS != nil // as the tokens of a cloud are sent
	cfg.Timeout = DialTimeout
	cfg.Logger = &driver.NopLogger{}
	// Under these, SELECT spells a value as the log does.
	cfg.Params = map[string]string{"time_zone": "'+00:00'", "sql_mode": "REPLACE(@@sql_mode, 'PAD_CHAR_TO_FULL_LENGTH', '')"}
	// A generated primary key is in the log, though the server may hide it from its catalogue. The driver has no other place for a condition.
	cfg.Params["time_zone"] += " /*!80030 , show_gipk_in_create_table_and_information_schema = ON */"
	err := cfg.Apply(driver.BeforeConnect(func(_ context.Context, cfg *driver.Config) (err error) {
		cfg.Passwd, err = e.Password()
		return err
	}))
	connector, failure := driver.NewConnector(cfg)
	if err := cmp.Or(err, failure); err != nil {
		return nil, fmt.Errorf("mysql at %s: %w", e.Address, err)
	}
	return connector, nil
}

func pool(connector sqldriver.Connector) *sql.DB {
	db := sql.OpenDB(connector)
	db.SetMaxIdleConns(8)
	db.SetConnMaxIdleTime(5 * time.Second) // so a quiet source keeps only the one that it polls with
	// After a failover the address may lead elsewhere while the old server lives on.
	db.SetConnMaxLifetime(time.Minute)
	return db
}

// Close releases the connections.
func (s *Server) Close() error { return errors.Join(s.DB.Close(), s.Snapshots.Close()) }

// Hold keeps all connections at the server that answers now, until release is called.
// Who is what WhoIsIt gives there.
func (s *Server) Hold(ctx context.Context) (who string, release func(), err error) {
	who, err = s.pin.ask(ctx)
	if err != nil {
		return "", nil, err
	}
	return who, s.pin.hold(who), nil
}

// Confirm returns ErrMoved if the address no longer leads to the server that Hold named.
func (s *Server) Confirm(ctx context.Context, who string) error {
	now, err := s.pin.ask(ctx)
	otherAnswers := err == nil && now != who
	if otherAnswers || !s.pin.isAt(who) {
		return ErrMoved
	}
	return err
}

// Named says which server err came from.
func (s *Server) Named(err error) error {
	if err == nil {
		return nil
	}
	if _, misnamed := errors.AsType[x509.HostnameError](err); misnamed {
		err = fmt.Errorf("%w; a certificate that MySQL made for itself has no name, so give its ca.pem as tls.ca_file, with tls.verify: ca", err)
	}
	return fmt.Errorf("mysql at %s: %w", s.Endpoint.Address, err)
}
