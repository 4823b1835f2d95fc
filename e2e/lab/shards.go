package lab

import (
	"context"
	"errors"
	"hash/crc32"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/tidwall/redcon"
)

// Shards are several servers of Redis behind one address, as a proxy or a service has them.
type Shards struct {
	Addr    string
	Servers []*RedisCache
}

// StartShards starts so many servers with some flags. A command without a key goes to the first.
func StartShards(t T, count int, flags ...string) *Shards {
	t.Helper()
	s := &Shards{Addr: Loopback(Port(t))}
	for range count {
		s.Servers = append(s.Servers, StartRedis(t, Redis, flags...))
	}
	listener, err := net.Listen("tcp", s.Addr)
	Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() { _ = redcon.Serve(listener, s.route, nil, nil) }() // until the listener is closed
	return s
}

// Of returns the server that holds a key.
func (s *Shards) Of(key string) *RedisCache {
	return s.Servers[int(crc32.ChecksumIEEE([]byte(key)))%len(s.Servers)]
}

func (s *Shards) route(conn redcon.Conn, command redcon.Command) {
	var args []any
	for _, arg := range command.Args {
		args = append(args, arg)
	}
	name, server := strings.ToLower(string(command.Args[0])), s.Servers[0]
	switch {
	case name == "unlink" && len(args) > 2:
		conn.WriteError("CROSSSLOT the keys lie in several shards")
		return
	case slices.Contains([]string{"get", "set", "unlink"}, name):
		server = s.Of(string(command.Args[1]))
	case name != "info" && name != "ping":
		conn.WriteError("ERR unknown command '" + name + "'")
		return
	}
	reply, err := server.Nodes[0].Client.Do(context.Background(), args...).Result()
	if number, isNumber := reply.(int64); isNumber {
		conn.WriteInt64(number)
	} else if err != nil && !errors.Is(err, redis.Nil) {
		conn.WriteError("ERR the shard does not answer")
	} else {
		conn.WriteAny(reply)
	}
}
