// Package binlog tails the binary log of MySQL or MariaDB. It knows nothing of
// keys or caches.
//
// One change goes from link.go and event.go (bytes) through session.go (transactions) and
// rows.go (values) to flush.go, which hands it on once it is readable.
// Meanwhile, watch.go keeps checking what that relies on. history.go knows the
// tables as they were, and cascade.go adds the rows that foreign keys change.
package binlog

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	driver "github.com/go-sql-driver/mysql"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/misuse"
	"github.com/invalidator/invalidator/sources/internal/replicas"
)

const (
	dialTimeout  = 5 * time.Second
	queryTimeout = 30 * time.Second
)

// Options configure a Source.
type Options struct {
	Address  string
	User     string
	Password string
	// ReadPassword, if set, gives the password of each new connection instead.
	ReadPassword func() (string, error)
	TLS          *tls.Config
	// Location is the zone in which TIMESTAMP is printed. The default is UTC.
	Location *time.Location
	Watches  sources.Watches

	// SnapshotAge is how long a snapshot may be kept, from which the rows that a foreign
	// key has changed are read. With 0 there is none, and most cascades are gaps.
	SnapshotAge time.Duration

	// Replicas are the addresses that AwaitReplicas asks, with the same login.
	Replicas []string
	// ReplicaTimeout is how long one of them may be unreachable.
	ReplicaTimeout time.Duration

	Logger *slog.Logger
	// OnError receives each failure after which Stream reconnects.
	OnError func(error)
}

// A Source is a sources.Source and a sources.Reader for one server.
type Source struct {
	opts Options
	// db holds connections to the server at which pin is.
	db  *sql.DB
	pin *pin
	// snapshots holds others, whose sessions are set up for that.
	snapshots *sql.DB
	replicas  []*sql.DB
	waiter    replicas.Waiter
	advise    sync.Once
	// joins says that a watch is Joined.
	joins bool
	// unions holds, for each lookup's SQL, whether it may be run in a UNION.
	unions sync.Map
}

// New returns a Source. It does not connect yet.
func New(opts Options) (*Source, error) {
	if opts.Address == "" {
		return nil, errors.New("mysql: no address")
	}
	opts.Location = cmp.Or(opts.Location, time.UTC)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	if opts.OnError == nil {
		opts.OnError = func(err error) { opts.Logger.Warn("reconnecting", "error", err) }
	}
	s := &Source{opts: opts, joins: opts.Watches.Joined()}
	s.waiter.Timeout = opts.ReplicaTimeout
	s.waiter.Report = func(name string, err error) { opts.Logger.Warn("replica is away", "node", name, "error", err) }

	primary, err := s.connector(opts.Address)
	if err != nil {
		return nil, err
	}
	s.pin = &pin{Connector: primary}
	s.db, s.snapshots = pool(s.pin), pool(s.pin)
	for _, address := range opts.Replicas {
		replica, err := s.connector(address)
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.replicas = append(s.replicas, pool(replica))
	}
	return s, nil
}

func (s *Source) connector(address string) (sqldriver.Connector, error) {
	cfg := driver.NewConfig()
	cfg.Net, cfg.Addr, cfg.User = "tcp", address, s.opts.User
	cfg.TLS = s.opts.TLS
	cfg.AllowCleartextPasswords = s.opts.TLS != nil // as the tokens of a cloud are sent
	cfg.Timeout = dialTimeout
	cfg.Logger = &driver.NopLogger{}
	// Under these, SELECT spells a value as the log does.
	cfg.Params = map[string]string{"time_zone": "'+00:00'", "sql_mode": "REPLACE(@@sql_mode, 'PAD_CHAR_TO_FULL_LENGTH', '')"}
	err := cfg.Apply(driver.BeforeConnect(func(_ context.Context, cfg *driver.Config) (err error) {
		cfg.Passwd, err = s.opts.password()
		return err
	}))
	connector, failure := driver.NewConnector(cfg)
	if err := cmp.Or(err, failure); err != nil {
		return nil, fmt.Errorf("mysql at %s: %w", address, err)
	}
	return connector, nil
}

func (o Options) password() (string, error) {
	if o.ReadPassword != nil {
		return o.ReadPassword()
	}
	return o.Password, nil
}

func pool(connector sqldriver.Connector) *sql.DB {
	db := sql.OpenDB(connector)
	db.SetMaxIdleConns(8)
	// After a failover the address may lead elsewhere while the old server lives on.
	db.SetConnMaxLifetime(time.Minute)
	return db
}

// Close releases the connections. Streams must have ended.
func (s *Source) Close() error {
	err := errors.Join(s.db.Close(), s.snapshots.Close())
	for _, db := range s.replicas {
		err = errors.Join(err, db.Close())
	}
	return err
}

// A stream is what outlives a connection during one call of Stream.
type stream struct {
	*Source
	emit  func(sources.Batch) error
	until *position
	shelf sources.Shelf

	// sent is the last position emitted; each session starts there.
	sent position
	kept kept
	// sentOf says how much of the transaction after sent has been emitted.
	// Without it, a transaction that outlasts its link would never finish.
	sentOf progress
	// prepared holds the rows of XA transactions that await their commit.
	prepared map[string]*chunk
	// unreadable counts the sessions in a row that met a log they could not read.
	unreadable int
}

var errEndOfRange = errors.New("end of range")

// Stream implements sources.Source.
func (s *Source) Stream(ctx context.Context, r sources.Range, emit func(sources.Batch) error) error {
	if emit == nil {
		return misuse.ErrNoEmit
	}
	st := &stream{Source: s, shelf: r.Shelf, prepared: map[string]*chunk{}}
	st.emit = func(b sources.Batch) error { return wait.Final(emit(b)) }

	var err error
	st.sent, err = decodePosition(r.From)
	if err != nil {
		return err
	}
	if !r.Until.IsZero() {
		until, err := decodePosition(r.Until)
		if err != nil {
			return err
		}
		st.until = &until
	}
	report := func(err error) { s.opts.OnError(s.named(err)) }
	err = wait.Retry(ctx, report, func() error {
		if err := st.connect(ctx); !errors.Is(err, errEndOfRange) {
			return err
		}
		return nil
	})
	return err
}

// named says which server err came from.
func (s *Source) named(err error) error {
	if err == nil {
		return nil
	}
	if _, misnamed := errors.AsType[x509.HostnameError](err); misnamed {
		err = fmt.Errorf("%w; a certificate that MySQL made for itself has no name, so give its ca.pem as tls.ca_file, with tls.verify: ca", err)
	}
	return fmt.Errorf("mysql at %s: %w", s.opts.Address, err)
}
