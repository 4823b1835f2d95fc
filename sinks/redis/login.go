package redis

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// setLogins has the client read the passwords that may change.
func (o Options) setLogins(client *goredis.UniversalOptions) {
	if o.Password != nil {
		client.CredentialsProviderContext = func(context.Context) (string, string, error) {
			password, err := o.Password()
			return o.User, password, err
		}
	}
	if o.SentinelPassword == nil {
		return
	}
	// The library asks no provider for a sentinel. Those are the connections that it leaves without a login.
	client.OnConnect = func(ctx context.Context, conn *goredis.Conn) error {
		if !goredis.HasErrorPrefix(conn.Ping(ctx).Err(), "NOAUTH") {
			return nil
		}
		password, err := o.SentinelPassword()
		if err != nil {
			return err
		}
		return conn.Auth(ctx, password).Err()
	}
}

var errProxy = errors.New("it hangs up on HELLO, as twemproxy does, and so has neither INFO nor SCAN; make each server behind it a cache, and name them all in the rules")

// refusesHello reports whether a server answers PING, and then hangs up on the library's greeting.
func refusesHello(ctx context.Context, address string, secure *tls.Config) bool {
	dial := (&net.Dialer{}).DialContext
	if secure != nil {
		dial = (&tls.Dialer{Config: secure}).DialContext
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return false
	}
	defer conn.Close()
	replies := bufio.NewReader(conn)
	ask := func(command string) error {
		_, sent := conn.Write([]byte(command))
		_, read := replies.ReadString('\n')
		return errors.Join(sent, read)
	}
	if conn.SetDeadline(time.Now().Add(timeout)) != nil {
		return false
	}
	const ping = "*1\r\n$4\r\nPING\r\n"
	const hello = "*2\r\n$5\r\nHELLO\r\n$1\r\n2\r\n"
	return ask(ping) == nil && hungUp(ask(hello))
}

func hungUp(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }
