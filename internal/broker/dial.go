package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
)

// anyBroker is the address that the library is given in place of a list. It would take
// the first that accepts a connection, as a frozen broker does too.
const anyBroker = "any-listed-broker:0"

// A dialer connects to brokers.
type dialer struct {
	listed []string
	tls    *tls.Config // or nil
}

// bootstrap returns the address at which the cluster is asked about itself.
func (d dialer) bootstrap() string {
	if len(d.listed) == 1 {
		return d.listed[0]
	}
	return anyBroker
}

func (d dialer) dial(ctx context.Context, network, address string) (_ net.Conn, err error) {
	if address == anyBroker {
		address, err = d.firstToAnswer(ctx)
		if err != nil {
			return nil, err
		}
	}
	if d.tls != nil {
		return (&tls.Dialer{Config: d.tls}).DialContext(ctx, network, address)
	}
	return (&net.Dialer{}).DialContext(ctx, network, address)
}

// firstToAnswer asks on connections of its own: a broker takes that question only once before a login.
func (d dialer) firstToAnswer(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	type answer struct {
		address string
		err     error
	}
	answers := make(chan answer, len(d.listed))
	for _, address := range d.listed {
		go func() { answers <- answer{address, d.greet(ctx, address)} }() // it ends with ctx
	}
	var failures error
	for range d.listed {
		a := <-answers
		if a.err == nil {
			return a.address, nil
		}
		failures = errors.Join(failures, a.err)
	}
	return "", failures
}

func (d dialer) greet(ctx context.Context, address string) error {
	conn, err := d.dial(ctx, "tcp", address)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	_, err = protocol.NewConn(conn, "invalidator").RoundTrip(&apiversions.Request{})
	return err
}
