package tape

import (
	"bufio"
	"bytes"
	"database/sql"
	"encoding/binary"
	"io"
	"regexp"

	"github.com/jackc/pglogrepl"
	_ "github.com/jackc/pgx/v5/stdlib" // for connect
)

// Postgres is the protocol of PostgreSQL, without TLS and for a user who needs no password.
var Postgres Protocol = postgresProtocol{}

type postgresProtocol struct{}

// These are places in a message of a stream: its kind and, for data of the log, the start of pgoutput's message.
const (
	copyKindAt = 5
	pgoutputAt = 30
)

var startReplication = regexp.MustCompile(`START_REPLICATION .* LOGICAL (\S+)`)

func (postgresProtocol) converse() conversation { return &postgresConversation{} }

func (postgresProtocol) connect(address string) (*sql.DB, error) {
	return sql.Open("pgx", "postgres://postgres@"+address+"/t?default_query_exec_mode=simple_protocol")
}

func (postgresProtocol) readMessage(from *bufio.Reader) ([]byte, error) { return readSized(from, 1) }

// readSized reads a message whose length follows so many bytes.
func readSized(from *bufio.Reader, before int) ([]byte, error) {
	head, err := from.Peek(before + 4)
	if err != nil {
		return nil, err
	}
	whole := make([]byte, before+int(binary.BigEndian.Uint32(head[before:])))
	_, err = io.ReadFull(from, whole)
	return whole, err
}

func (postgresProtocol) isHeartbeat(m []byte) bool {
	return m[0] == 'd' && m[copyKindAt] == pglogrepl.PrimaryKeepaliveMessageByteID
}

// resume leaves out the transactions that commit before the place, but for their definitions of tables and types.
func (p postgresProtocol) resume(request []byte, whole []message) (rest []message) {
	from, err := pglogrepl.ParseLSN(string(startReplication.FindSubmatch(request)[1]))
	if err != nil {
		return nil
	}
	isEarlier := func(lsn []byte) bool { return pglogrepl.LSN(binary.BigEndian.Uint64(lsn)) < from }
	skipping := false
	for _, m := range whole {
		keep := true
		switch {
		case m.Bytes[0] != 'd':
		case p.isHeartbeat(m.Bytes):
			keep = !isEarlier(m.Bytes[copyKindAt+1:])
		default:
			kind := pglogrepl.MessageType(m.Bytes[pgoutputAt])
			if kind == pglogrepl.MessageTypeBegin {
				skipping = isEarlier(m.Bytes[pgoutputAt+1:])
			}
			keep = !skipping || kind == pglogrepl.MessageTypeRelation || kind == pglogrepl.MessageTypeType
		}
		if keep {
			rest = append(rest, m)
		}
	}
	return rest
}

type postgresConversation struct{ started bool }

func (c *postgresConversation) next(from *bufio.Reader) (r request, err error) {
	if !c.started {
		c.started = true
		r.raw, err = readSized(from, 0)
		r.key = []byte("login")
		if bytes.Contains(r.raw, []byte("replication\x00")) {
			r.key = []byte("login for replication")
		}
		return r, err
	}
	for {
		m, err := readSized(from, 1)
		if err != nil {
			return r, err
		}
		r.raw = append(r.raw, m...)
		r.key = r.raw
		switch m[0] {
		case 'X': // the end
			r.fixed = []byte{}
			return r, nil
		case 'Q': // a simple query
			r.streams = startReplication.Match(m)
			if bytes.Contains(m, []byte("-- ping")) {
				r.fixed = []byte("I\x00\x00\x00\x04Z\x00\x00\x00\x05I")
			}
			return r, nil
		case 'S': // the end of an extended one
			return r, nil
		}
	}
}
