// Package dump speaks the replication protocol: it asks a server for its log, and yields
// the events, checked and in bounded memory. It knows nothing of transactions or tables.
package dump

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
)

const (
	heartbeat = time.Second
	// Silence is how long a link may say nothing before it counts as half-open.
	Silence = 6 * heartbeat
)

// ErrUnreadable marks a failure that lies in the log, not in the link.
var ErrUnreadable = errors.New("the binary log cannot be read")

// ErrCut marks a failure of the connection itself, between two calls of Link.Handle.
var ErrCut = errors.New("the replication connection was lost")

// A Link is one replication connection. It uses the library's client and parser but
// not its syncer, which holds each event whole, however large, and whose reconnect
// can skip transactions.
type Link struct {
	Endpoint server.Endpoint
	MariaDB  bool
	// Who, if set, is what server.WhoIsIt must give on the connection.
	Who string
	// Handle receives each event.
	Handle func(Event) error
	// Drained, if set, is called when the events at hand are used up.
	Drained func() error
}

// Follow reads the log from a point until a callback or the connection fails.
func (l Link) Follow(ctx context.Context, from position.Point) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	conn, err := dialLink(ctx, l.Endpoint)
	if err != nil {
		return err
	}
	if err := l.confirmServer(conn); err != nil {
		return err
	}
	if err := requestLog(conn, from); err != nil {
		return err
	}
	// The library has read nothing of the log, so its buffer is empty.
	socket := &drainedReader{conn: conn.Conn.Conn, drained: l.Drained}
	messages := &messageReader{from: bufio.NewReaderSize(socket, 256<<10)}
	events := newEventReader(l.MariaDB, l.Handle)
	defer events.close()
	for err == nil {
		err = readMessage(conn, messages, events)
	}
	if socket.failure != nil { // whatever the readers above have made of it
		return socket.failure
	}
	return err
}

// dialLink returns a connection that is closed when ctx ends.
func dialLink(ctx context.Context, opts server.Endpoint) (*client.Conn, error) {
	dial := func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: server.DialTimeout}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		return conn, conn.SetDeadline(time.Now().Add(Silence))
	}
	password, err := opts.Password()
	if err != nil {
		return nil, err
	}
	return client.ConnectWithDialer(ctx, "", opts.Address, opts.User, password, "", dial, func(c *client.Conn) error {
		if opts.TLS != nil {
			secure := opts.TLS.Clone()
			if secure.ServerName == "" {
				secure.ServerName, _, _ = net.SplitHostPort(opts.Address)
			}
			c.SetTLSConfig(secure)
		}
		return nil
	})
}

func (l Link) confirmServer(conn *client.Conn) error {
	if l.Who == "" {
		return nil
	}
	reply, err := conn.Execute(server.WhoIsIt)
	if err != nil {
		return err
	}
	defer reply.Close()
	who, err := reply.GetString(0, 0)
	if err == nil && who != l.Who {
		return server.ErrMoved
	}
	return err
}

// requestLog asks for the events from a point on. Each server passes over the variables
// that it does not know. The checksum named here is only that of the first event, which
// is made up; the others come as they were logged.
func requestLog(conn *client.Conn, from position.Point) error {
	_, err := conn.Execute(fmt.Sprintf(`SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE',
		@master_heartbeat_period = %d, @source_heartbeat_period = %[1]d, @mariadb_slave_capability = 4`, heartbeat))
	if err != nil {
		return err
	}
	le := binary.LittleEndian
	serverID := 1<<31 | rand.Uint32()
	packet := make([]byte, 4) // for the library to fill in
	if from.Offset != 0 {
		packet = le.AppendUint32(append(packet, mysql.COM_BINLOG_DUMP), from.Offset)
		packet = le.AppendUint16(packet, 0) // flags
		packet = le.AppendUint32(packet, serverID)
		packet = append(packet, from.File...)
	} else {
		set := from.GTIDs.Encode()
		packet = le.AppendUint16(append(packet, mysql.COM_BINLOG_DUMP_GTID), 0) // flags
		packet = le.AppendUint32(packet, serverID)
		packet = le.AppendUint32(packet, 0) // no file's name
		packet = le.AppendUint64(packet, position.FirstOffset)
		packet = append(le.AppendUint32(packet, uint32(len(set))), set...)
	}
	conn.ResetSequence()
	return conn.WritePacket(packet)
}

// readMessage reads one event, or the error with which the server ends the log.
func readMessage(conn *client.Conn, messages *messageReader, events *eventReader) error {
	kind, err := messages.next()
	switch {
	case err != nil:
		return err
	case kind == mysql.OK_HEADER:
		return events.read(messages)
	case kind != mysql.ERR_HEADER:
		return fmt.Errorf("%w: the server has ended the log", ErrCut)
	}
	text, err := io.ReadAll(messages)
	if err != nil {
		return err
	}
	err = conn.HandleErrorPacket(append([]byte{kind}, text...))
	if e, ok := errors.AsType[*mysql.MyError](err); ok && e.Code == server.ReadingLog {
		return fmt.Errorf("%w: %s", ErrUnreadable, e.Message)
	}
	return fmt.Errorf("%w: %w", ErrCut, err)
}

// A messageReader reads one message at a time, across the packets that it is cut into.
type messageReader struct {
	from *bufio.Reader
	// left counts the bytes of this packet, and more says that another belongs to the message.
	left int
	more bool
}

// next moves on to the next message, and returns its first byte.
func (m *messageReader) next() (byte, error) {
	if m.left > 0 || m.more {
		if _, err := io.Copy(io.Discard, m); err != nil {
			return 0, err
		}
	}
	if err := m.openPacket(); err != nil {
		return 0, err
	}
	m.left--
	return m.from.ReadByte()
}

func (m *messageReader) openPacket() error {
	head, err := m.from.Peek(4)
	if err != nil {
		return err
	}
	m.left = int(mysql.FixedLengthInt(head[:3]))
	m.more = m.left == mysql.MaxPayloadLen
	_, err = m.from.Discard(len(head))
	return err
}

func (m *messageReader) Read(p []byte) (int, error) {
	for m.left <= 0 {
		if !m.more {
			return 0, io.EOF
		}
		if err := m.openPacket(); err != nil {
			return 0, err
		}
	}
	n, err := m.from.Read(p[:min(len(p), m.left)])
	m.left -= n
	return n, err
}

// A drainedReader sits below the buffer. A Read therefore means that nothing more
// is at hand, so a batch can leave without waiting for a timer.
type drainedReader struct {
	conn    net.Conn
	drained func() error
	failure error
}

func (r *drainedReader) Read(p []byte) (n int, err error) {
	if r.failure == nil && r.drained != nil {
		r.failure = r.drained()
	}
	if r.failure == nil {
		r.failure = r.conn.SetDeadline(time.Now().Add(Silence))
	}
	if r.failure == nil {
		// EOF must not pass for the end of a message.
		n, err = r.conn.Read(p)
		if err != nil {
			r.failure = fmt.Errorf("%w: %v", ErrCut, err) //nolint:errorlint // see above
		}
	}
	return n, r.failure
}
