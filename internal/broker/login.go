package broker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
)

// A login is a sasl.Mechanism that takes its password anew for each connection.
type login struct {
	mechanism, user string
	password        func() (string, error)
	extensions      map[string]string
}

// newLogin returns nil if there is none.
func newLogin(opts Options) (sasl.Mechanism, error) {
	if opts.Mechanism == "" {
		return nil, nil //nolint:nilnil // as the library wants it
	}
	l := login{opts.Mechanism, opts.User, opts.Password, opts.Extensions}
	_, err := l.current()
	return l, err
}

func (l login) Name() string { return strings.ToUpper(l.mechanism) }

func (l login) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	m, err := l.current()
	if err != nil {
		return nil, nil, err
	}
	return m.Start(ctx)
}

// current returns the mechanism with the password as it is now.
func (l login) current() (sasl.Mechanism, error) {
	password, err := l.password()
	if err != nil {
		return nil, err
	}
	algorithm := scram.SHA256
	switch l.mechanism {
	case "plain":
		return plain.Mechanism{Username: l.user, Password: password}, nil
	case "oauthbearer":
		pairs := []string{"auth=Bearer " + strings.TrimSpace(password)}
		for _, name := range slices.Sorted(maps.Keys(l.extensions)) {
			pairs = append(pairs, name+"="+l.extensions[name])
		}
		return bearer(strings.Join(pairs, "\x01")), nil
	case "scram-sha-512":
		algorithm = scram.SHA512
	}
	m, err := scram.Mechanism(algorithm, l.user, password)
	if err != nil {
		return nil, fmt.Errorf("kafka: the user or the password holds a character that %s forbids", l.mechanism) // err quotes it
	}
	return m, nil
}

// A bearer is a token and its extensions, as RFC 7628 sends it.
type bearer string

func (bearer) Name() string { return "OAUTHBEARER" }

func (b bearer) Start(context.Context) (sasl.StateMachine, []byte, error) {
	return b, []byte("n,,\x01" + b + "\x01\x01"), nil
}

// Next gets nothing from a broker that takes the token, and else the reason.
func (bearer) Next(_ context.Context, challenge []byte) (done bool, response []byte, err error) {
	if len(challenge) > 0 {
		return false, nil, fmt.Errorf("the broker refuses the token: %.200s", challenge)
	}
	return true, nil, nil
}
