// Package link speaks the protocol of logical replication. It knows nothing of tables.
package link

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

const (
	// MaxMessage bounds the memory for one change, with its old and its new row.
	MaxMessage = 32 << 20
	// silence is how long a server may say nothing, though it is asked every second.
	silence = server.SenderTimeout + 10*time.Second

	bufferSize = 256 << 10
	// A message has a type and a length. One of data goes on with a letter and three numbers.
	headerSize     = 5
	dataHeaderSize = 25
)

// These are the messages of a Link, besides a *Change and those of pglogrepl.
type (
	// A Keepalive says that all before a place has been sent.
	Keepalive pglogrepl.LSN
	// An Unreadable is a change of one relation, or its definition, that cannot be had.
	Unreadable struct {
		Relation   uint32
		Definition bool
		Reason     string
	}
	// Unpublished says that the server passes over changes, since the publication did not exist when they were made.
	Unpublished struct{}

	started struct{}
)

// ErrUndecodable says that each stream from the same place would end in the same way.
var ErrUndecodable = errors.New("part of the server's log cannot be decoded")

// A Link is one replication connection. Confirm and Close may be called beside the other methods.
type Link struct {
	conn    *pgconn.PgConn
	in      *bufio.Reader
	changes changeReader
	// quiet is how long the server has said nothing.
	quiet time.Duration
	// streaming says that Start has succeeded.
	streaming bool
}

// Dial returns a Link, and the timeline on which its server writes.
func Dial(ctx context.Context, e server.Endpoint) (_ *Link, timeline int32, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 3*server.AskTimeout)
	defer cancel()
	conn, err := e.Replicate(ctx)
	if err != nil {
		return nil, 0, err
	}
	l := &Link{conn: conn, in: bufio.NewReaderSize(conn.Conn(), bufferSize)}
	id, err := pglogrepl.IdentifySystem(ctx, conn)
	if err != nil {
		l.Close()
		return nil, 0, err
	}
	return l, id.Timeline, nil
}

// PID is that of the server's process.
func (l *Link) PID() uint32 { return l.conn.PID() }

// Close ends the connection, and with it a temporary slot.
func (l *Link) Close() { _ = l.conn.Conn().Close() } // nothing is owed to the server

func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// CreateSlot waits for the transactions that are writing.
func (l *Link) CreateSlot(ctx context.Context, name string, temporary bool) error {
	return l.conn.Exec(ctx, fmt.Sprintf("SELECT pg_create_logical_replication_slot(%s, 'pgoutput', %t)", literal(name), temporary)).Close()
}

// ClearFailover takes that flag off a slot.
func (l *Link) ClearFailover(ctx context.Context, name string) error {
	return l.conn.Exec(ctx, "ALTER_REPLICATION_SLOT "+pgx.Identifier{name}.Sanitize()+" (FAILOVER false)").Close()
}

// CopySlot makes a slot at the place of another.
func (l *Link) CopySlot(ctx context.Context, from, to string, temporary bool) error {
	return l.conn.Exec(ctx, fmt.Sprintf("SELECT pg_copy_logical_replication_slot(%s, %s, %t)", literal(from), literal(to), temporary)).Close()
}

// Start takes the slot, and asks for the transactions that commit at or after a place.
// If the slot is past that, the server begins there and does not say so.
func (l *Link) Start(slot, publication string, from pglogrepl.LSN) error {
	query := pgproto3.Query{String: fmt.Sprintf("START_REPLICATION SLOT %s LOGICAL %s (proto_version '1', publication_names %s)",
		pgx.Identifier{slot}.Sanitize(), from, literal(pgx.Identifier{publication}.Sanitize()))}
	command, err := query.Encode(nil)
	if err != nil {
		return err
	}
	if _, err := l.conn.Conn().Write(command); err != nil {
		return err
	}
	for !l.streaming {
		m, err := l.Next(silence)
		if err != nil {
			return err
		}
		_, l.streaming = m.(started)
	}
	return nil
}

// Confirm lets the server drop the log before a place, unless that is 0, and asks for a Keepalive.
func (l *Link) Confirm(ctx context.Context, at pglogrepl.LSN) error {
	if err := l.conn.Conn().SetWriteDeadline(time.Now().Add(server.AskTimeout)); err != nil {
		return err
	}
	// The library would report a place that has only been read as flushed, so none is given.
	return pglogrepl.SendStandbyStatusUpdate(ctx, l.conn, pglogrepl.StandbyStatusUpdate{WALWritePosition: at, WALFlushPosition: at, ReplyRequested: true})
}

// AtHand reports whether another message has begun to arrive.
func (l *Link) AtHand() bool { return l.in.Buffered() > 0 }

// Next returns a message, which holds only until the next call. It returns nil if none that matters began to arrive within some time.
func (l *Link) Next(within time.Duration) (any, error) {
	if !l.AtHand() {
		_, err := l.peek(1, within)
		if errors.Is(err, os.ErrDeadlineExceeded) && l.quiet < silence {
			l.quiet += within
			return nil, nil //nolint:nilnil // as it says
		}
		if err != nil {
			return nil, err
		}
		l.quiet = 0
	}
	head, err := l.peek(headerSize, silence)
	if err != nil {
		return nil, err
	}
	kind := head[0]
	size := 1 + int(binary.BigEndian.Uint32(head[1:]))
	if size > MaxMessage {
		return l.skip(size)
	}
	l.changes.forget()
	whole, err := l.take(max(size, headerSize))
	if err != nil {
		return nil, err
	}
	m, err := l.decode(kind, whole[headerSize:])
	if l.streaming && isLasting(err) { // whose message may quote a value
		return nil, fmt.Errorf("%w (SQLSTATE %s)", ErrUndecodable, server.Code(err))
	}
	return m, err
}

// isLasting reports whether the server has failed at something in its log, and not at the slot, its files or its own running.
func isLasting(err error) bool {
	const (
		notReady = "55"
		ofSystem = "58"
	)
	code := server.Code(err)
	return code != "" && !server.IsPassing(err) && !strings.HasPrefix(code, notReady) && !strings.HasPrefix(code, ofSystem)
}

func (l *Link) peek(n int, within time.Duration) ([]byte, error) {
	if l.in.Buffered() < n {
		if err := l.conn.Conn().SetReadDeadline(time.Now().Add(within)); err != nil {
			return nil, err
		}
	}
	return l.in.Peek(n)
}

func (l *Link) take(n int) ([]byte, error) {
	if n <= bufferSize {
		b, err := l.peek(n, silence)
		_, _ = l.in.Discard(len(b)) // they are in the buffer
		return b, err
	}
	whole := make([]byte, 0, n)
	for len(whole) < n {
		part, err := l.take(min(n-len(whole), bufferSize))
		if err != nil {
			return nil, err
		}
		whole = append(whole, part...)
	}
	return whole, nil
}

// skip passes over a change, which begins with its type and its table.
func (l *Link) skip(size int) (Unreadable, error) {
	skipped := Unreadable{Reason: fmt.Sprintf("a change is longer than %d MiB", MaxMessage>>20)}
	for left := size; left > 0; left -= bufferSize {
		part, err := l.take(min(left, bufferSize))
		if err != nil {
			return skipped, err
		}
		if left == size {
			skipped.Relation = binary.BigEndian.Uint32(part[headerSize+dataHeaderSize+1:])
		}
	}
	return skipped, nil
}

// decode reads one message of the server, whose type is a letter. It returns nil for one that does not matter.
func (l *Link) decode(kind byte, body []byte) (m any, err error) {
	const (
		copyData        = 'd'
		copyBegins      = 'W'
		copyDone        = 'c'
		commandComplete = 'C'
		failure         = 'E'
		notice          = 'N'
	)
	switch {
	case kind == copyData && len(body) > dataHeaderSize && body[0] == pglogrepl.XLogDataByteID:
		return l.decodeData(body[dataHeaderSize:])
	case kind == copyData && len(body) > 0 && body[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
		k, err := pglogrepl.ParsePrimaryKeepaliveMessage(body[1:])
		return Keepalive(k.ServerWALEnd), err
	case kind == copyBegins:
		m = started{}
	case kind == copyDone, kind == commandComplete:
		err = errors.New("the server has ended the stream")
	case kind == failure, kind == notice:
		var said pgproto3.ErrorResponse
		err = said.Decode(body)
		if err == nil && kind == failure {
			err = pgconn.ErrorResponseToPgError(&said)
		} else if said.Routine == "LoadPublications" {
			m = Unpublished{}
		}
	}
	return m, err
}

// decodeData reads a message of pgoutput. Those of one relation begin with their type and its id.
func (l *Link) decodeData(data []byte) (any, error) {
	m, err := l.parse(data)
	if err == nil {
		return m, nil
	}
	kind := pglogrepl.MessageType(data[0])
	ofRelation := []pglogrepl.MessageType{pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete, pglogrepl.MessageTypeRelation}
	switch {
	case slices.Contains(ofRelation, kind) && len(data) > 4:
		return Unreadable{binary.BigEndian.Uint32(data[1:]), kind == pglogrepl.MessageTypeRelation, "the log has a change that cannot be read"}, nil
	case kind == pglogrepl.MessageTypeType, kind == pglogrepl.MessageTypeOrigin: // which say nothing that is needed
		return nil, nil //nolint:nilnil // as in Next
	}
	return nil, fmt.Errorf("%w (a message of type %q)", ErrUndecodable, data[0])
}

func (l *Link) parse(data []byte) (m any, err error) {
	defer func() {
		if recover() != nil { // both readers trust the lengths in a message
			err = ErrUndecodable
		}
	}()
	switch kind := pglogrepl.MessageType(data[0]); kind {
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
		return l.changes.read(kind, data[1:])
	default:
		return pglogrepl.Parse(data)
	}
}
