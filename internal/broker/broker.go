// Package broker connects to Kafka and reads its partitions, for the queue and for
// the source of change topics. It knows nothing of what records hold.
//
// It uses kafka-go's Client, not its Reader, whose defaults skip expired records in silence.
package broker

import (
	"crypto/tls"
	"fmt"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"
)

const (
	dialTimeout = 3 * time.Second
	// CallTimeout ends a call to a frozen broker.
	CallTimeout = 10 * time.Second
	// MetadataAge is how old the Client's knowledge of topics and leaders may be. No
	// error makes the library ask again; only this timer does.
	MetadataAge = 3 * time.Second
)

// Options configure a Client.
type Options struct {
	ClientID string
	Brokers  []string
	// Topics are those that it needs to know, or nil for all.
	Topics []string

	TLS *tls.Config
	// Mechanism is empty, plain, scram-sha-256, scram-sha-512 or oauthbearer.
	Mechanism, User string
	// Password gives the password or token of each new connection.
	Password func() (string, error)
	// Extensions are sent with a token.
	Extensions map[string]string
}

// A Client is the connections to one cluster.
type Client struct {
	kafkago.Client
	// Dialer is for consumer groups.
	Dialer *kafkago.Dialer

	transport *kafkago.Transport
	listed    []string
}

// New returns a Client. It does not connect yet.
func New(opts Options) (*Client, error) {
	login, err := newLogin(opts)
	if err != nil {
		return nil, err
	}
	d := dialer{listed: opts.Brokers, tls: opts.TLS}
	transport := &kafkago.Transport{
		ClientID:       opts.ClientID,
		DialTimeout:    dialTimeout,
		Dial:           d.dial,
		SASL:           login,
		MetadataTTL:    MetadataAge,
		MetadataTopics: opts.Topics,
	}
	return &Client{
		Client:    kafkago.Client{Addr: kafkago.TCP(d.bootstrap()), Transport: transport, Timeout: CallTimeout},
		Dialer:    &kafkago.Dialer{ClientID: opts.ClientID, Timeout: dialTimeout, DialFunc: d.dial, SASLMechanism: login},
		transport: transport,
		listed:    opts.Brokers,
	}, nil
}

// Close releases the connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Named says which brokers err came from.
func (c *Client) Named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("kafka at %s: %w", strings.Join(c.listed, ","), err)
}

// A Partition is one of a topic's.
type Partition struct {
	Topic string
	ID    int
}

func (p Partition) String() string { return fmt.Sprintf("partition %d of %s", p.ID, p.Topic) }

// An Isolation says which records of transactions count.
type Isolation = kafkago.IsolationLevel

// The isolations.
const (
	Uncommitted = kafkago.ReadUncommitted
	Committed   = kafkago.ReadCommitted
)
