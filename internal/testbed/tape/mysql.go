package tape

import (
	"bufio"
	"database/sql"
	"encoding/binary"
	"io"
	"regexp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	_ "github.com/go-sql-driver/mysql" // for connect
)

// MySQL is also the protocol of MariaDB. Its user must have no password, and its log must stay within one file.
var MySQL Protocol = mysqlProtocol{}

type mysqlProtocol struct{}

// These are places in the packet of an event, which has a head of four bytes and a byte for its status.
const (
	eventTypeAt = 9
	eventEndAt  = 18
)

// awaitedGTIDs are those of one batch, whose bounds depend on timing. Within a scene, the answer is the same for all.
var awaitedGTIDs = regexp.MustCompile(`WAIT_FOR_EXECUTED_GTID_SET\('[^']*', 1\)`)

func (mysqlProtocol) converse() conversation { return &mysqlConversation{} }

func (mysqlProtocol) connect(address string) (*sql.DB, error) {
	return sql.Open("mysql", "root@tcp("+address+")/t?multiStatements=true")
}

func (mysqlProtocol) readMessage(from *bufio.Reader) ([]byte, error) {
	head, err := from.Peek(4)
	if err != nil {
		return nil, err
	}
	packet := make([]byte, len(head)+int(mysql.FixedLengthInt(head[:3])))
	_, err = io.ReadFull(from, packet)
	return packet, err
}

func (mysqlProtocol) isHeartbeat(packet []byte) bool {
	return replication.EventType(packet[eventTypeAt]) == replication.HEARTBEAT_EVENT
}

func (p mysqlProtocol) resume(request []byte, whole []message) []message {
	if request[0] != mysql.COM_BINLOG_DUMP {
		return nil
	}
	offset := binary.LittleEndian.Uint32(request[1:])
	const preamble = 2 // the name of the file, and its format
	rest := slices.DeleteFunc(slices.Clone(whole[preamble:]), func(m message) bool {
		end := binary.LittleEndian.Uint32(m.Bytes[eventEndAt:])
		return end < offset || (end == offset && !p.isHeartbeat(m.Bytes))
	})
	return slices.Concat(whole[:preamble], rest)
}

type mysqlConversation struct {
	greeted bool
	// capabilities are the client's, and decide the form of each reply.
	capabilities []byte
	// prepared is the last statement that was.
	prepared []byte
}

func (c *mysqlConversation) next(from *bufio.Reader) (request, error) {
	if !c.greeted { // the server speaks first
		c.greeted = true
		return request{key: []byte("greeting")}, nil
	}
	packet, err := mysqlProtocol{}.readMessage(from)
	if err != nil {
		return request{}, err
	}
	body := packet[4:]
	if c.capabilities == nil {
		c.capabilities = body[:4]
		return request{raw: packet, key: slices.Concat([]byte("login"), c.capabilities)}, nil
	}
	r := request{raw: packet, key: slices.Concat(c.capabilities, body)}
	switch body[0] {
	case mysql.COM_QUIT, mysql.COM_STMT_CLOSE:
		r.fixed = []byte{}
	case mysql.COM_PING:
		r.fixed = []byte{7, 0, 0, 1, mysql.OK_HEADER, 0, 0, byte(mysql.SERVER_STATUS_AUTOCOMMIT), 0, 0, 0}
	case mysql.COM_QUERY:
		r.key = awaitedGTIDs.ReplaceAll(r.key, nil)
	case mysql.COM_STMT_PREPARE:
		c.prepared = body
	case mysql.COM_STMT_EXECUTE: // the statement's text stands in for its id
		r.key = slices.Concat(c.prepared, body[5:])
	case mysql.COM_BINLOG_DUMP: // without the reader's id, which is random
		r.key = slices.Concat(body[:7], body[11:])
		r.streams = true
	case mysql.COM_BINLOG_DUMP_GTID:
		r.key = slices.Concat(body[:3], body[7:])
		r.streams = true
	}
	return r, nil
}
