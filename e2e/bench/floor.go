package main

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/e2e/lab"
)

const keysPerUnlink = 512

// floor is the limit of the servers. It only counts the transactions in the raw log, and
// for their rows sends the worker's four passes of commands that it has made beforehand.
func floor(address, position, redisAddress string, l backlog) error {
	var commands [][]byte
	for from := l.from; from < l.from+l.rows; from += keysPerUnlink {
		n := min(keysPerUnlink, l.from+l.rows-from)
		command := fmt.Appendf(nil, "*%d\r\n$6\r\nUNLINK\r\n", n+1)
		for id := from; id < from+n; id++ {
			command = fmt.Appendf(command, "$%d\r\n%s\r\n", len(key(id)), key(id))
		}
		commands = append(commands, command)
	}
	redis, err := net.Dial("tcp", redisAddress)
	if err != nil {
		return err
	}
	log, err := rawLog(address, position)
	if err != nil {
		return err
	}
	var g errgroup.Group
	g.Go(func() error { _, err := io.Copy(io.Discard, redis); return err })
	for rows, sent := 0, 0; sent < len(commands); sent++ {
		for ; rows < min((sent+1)*keysPerUnlink, l.rows); rows += l.perTransaction {
			if err := skipTransaction(log); err != nil {
				return err
			}
		}
		if _, err := redis.Write(commands[sent]); err != nil {
			return err
		}
		command := commands[sent]
		for _, delay := range []time.Duration{500 * time.Millisecond, 2 * time.Second, 10 * time.Second} {
			time.AfterFunc(delay, func() { _, _ = redis.Write(command) }) // the reader sees a failure
		}
	}
	return g.Wait()
}

func rawLog(address, position string) (*bufio.Reader, error) {
	gtids, err := mysql.ParseMysqlGTIDSet(position)
	if err != nil {
		return nil, err
	}
	conn, err := client.Connect(address, lab.User, lab.Password, "")
	if err != nil {
		return nil, err
	}
	if _, err := conn.Execute("SET @source_binlog_checksum = 'NONE'"); err != nil {
		return nil, err
	}
	const serverID, firstOffset = 4244, 4
	le, set := binary.LittleEndian, gtids.Encode()
	packet := le.AppendUint32([]byte{0, 0, 0, 0, mysql.COM_BINLOG_DUMP_GTID, 0, 0}, serverID)
	packet = le.AppendUint64(le.AppendUint32(packet, 0), firstOffset)
	conn.ResetSequence()
	return bufio.NewReaderSize(conn.Conn.Conn, 256<<10), conn.WritePacket(append(le.AppendUint32(packet, uint32(len(set))), set...))
}

// skipTransaction passes over packets, each one event, up to a commit.
func skipTransaction(log *bufio.Reader) error {
	const typeAt = 4 + 1 + 4
	for {
		head, err := log.Peek(typeAt + 1)
		if err != nil {
			return err
		}
		commits := replication.EventType(head[typeAt]) == replication.XID_EVENT
		if _, err := log.Discard(4 + int(mysql.FixedLengthInt(head[:3]))); err != nil || commits {
			return err
		}
	}
}
