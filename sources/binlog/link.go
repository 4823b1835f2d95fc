package binlog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

const (
	heartbeat = time.Second
	// silence is how long a link may say nothing before it counts as half-open.
	silence = 6 * heartbeat
)

// errUnreadable marks a failure that lies in the log, not in the link.
var errUnreadable = errors.New("the binary log cannot be read")

// A link is one replication connection. Its callbacks run on the library's
// reading goroutine, one at a time, and never after follow returns.
type link struct {
	// event receives each event. Rows events come with only their header
	// decoded; see body.
	event func(*replication.BinlogEvent) error
	// drained is called when the events at hand are used up.
	drained func() error
	// server, if set, is what whoIsIt must give on the connection.
	server string

	bodies  map[*replication.RowsEvent][]byte
	failure error
}

// body returns the undecoded rows of e, once.
func (l *link) body(e *replication.RowsEvent) []byte {
	body := l.bodies[e]
	delete(l.bodies, e)
	return body
}

// HandleEvent implements replication.EventHandler.
func (l *link) HandleEvent(e *replication.BinlogEvent) error {
	l.failure = l.event(e)
	return l.failure
}

// follow reads the log from a point until a callback or the connection fails.
func (l *link) follow(ctx context.Context, opts Options, v server, from point) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	syncer := replication.NewBinlogSyncer(l.config(ctx, opts, v))

	var events *replication.BinlogStreamer
	var err error
	if from.Offset != 0 {
		events, err = syncer.StartSync(mysql.Position{Name: from.File, Pos: from.Offset})
	} else {
		events, err = syncer.StartSyncGTID(from.GTIDs.Clone()) // the library alters its set
	}
	if err == nil {
		_, err = events.GetEvent(ctx) // with a handler, only errors come this way
	}
	cancel()
	syncer.Close()

	if l.failure != nil {
		return l.failure
	}
	if e, ok := errors.AsType[*replication.EventError](err); ok { // whose text holds row data
		return fmt.Errorf("%w: bad %s ending at offset %d", errUnreadable, e.Header.EventType, e.Header.LogPos)
	}
	if e, ok := errors.AsType[*mysql.MyError](err); ok && e.Code == errReadingLog {
		return fmt.Errorf("%w: %s", errUnreadable, e.Message)
	}
	return err
}

func (l *link) config(ctx context.Context, opts Options, v server) replication.BinlogSyncerConfig {
	l.bodies = map[*replication.RowsEvent][]byte{}
	dialed := false
	cfg := replication.BinlogSyncerConfig{
		ServerID:        1<<31 | rand.Uint32(),
		Flavor:          mysql.MySQLFlavor,
		Host:            opts.Address,
		User:            opts.User,
		Password:        opts.Password,
		HeartbeatPeriod: heartbeat,
		VerifyChecksum:  true,
		Logger:          slog.New(slog.DiscardHandler),

		// The library's own reconnect and GTID set can skip transactions.
		DisableRetrySync: true,
		DiscardGTIDSet:   true,

		SynchronousEventHandler:   l,
		EventCacheCount:           1,
		PayloadDecoderConcurrency: 1,
		RowsEventDecodeFunc: func(e *replication.RowsEvent, data []byte) error {
			n, err := e.DecodeHeader(data)
			l.bodies[e] = data[n:]
			return err
		},
		Option: l.confirmServer,
		Dialer: func(_ context.Context, network, address string) (net.Conn, error) {
			// Close dials again to KILL the old connection's id, which after a
			// restart belongs to somebody else.
			if dialed {
				return nil, net.ErrClosed
			}
			dialed = true
			conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			return &linkConn{Conn: conn, link: l}, nil
		},
	}
	if v.mariaDB() {
		cfg.Flavor = mysql.MariaDBFlavor
	}
	if opts.TLS != nil {
		cfg.TLSConfig = opts.TLS.Clone()
		if cfg.TLSConfig.ServerName == "" {
			cfg.TLSConfig.ServerName, _, _ = net.SplitHostPort(opts.Address)
		}
	}
	return cfg
}

func (l *link) confirmServer(conn *client.Conn) error {
	if l.server == "" {
		return nil
	}
	reply, err := conn.Execute(whoIsIt)
	if err != nil {
		return err
	}
	defer reply.Close()
	server, err := reply.GetString(0, 0)
	if err == nil && server != l.server {
		return errMoved
	}
	return err
}

// A linkConn sits below the library's buffer. A Read therefore means that
// nothing more is at hand, so a batch can leave without waiting for a timer.
type linkConn struct {
	net.Conn
	link *link
}

func (c *linkConn) Read(p []byte) (int, error) {
	if c.link.failure == nil && c.link.drained != nil {
		c.link.failure = c.link.drained()
	}
	if c.link.failure != nil {
		return 0, c.link.failure
	}
	if err := c.SetReadDeadline(time.Now().Add(silence)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}
