package mongostream

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/sources"
)

const positionVersion = 1

// A position is the stored form of a sources.Position.
type position struct {
	Version int `json:"v"`
	// Token is the _data of a resume token. Without one, the stream starts at
	// the cluster time.
	Token     string `json:"token,omitempty"`
	Seconds   uint32 `json:"seconds"`
	Increment uint32 `json:"increment"`
	// Partial says that events of the same time may follow, as the rest of a transaction does.
	Partial bool `json:"partial,omitempty"`
	// Scope names the filter under which Token was issued. Under another, the
	// server may not find the token's event.
	Scope string `json:"scope,omitempty"`
	// Collections holds the UUIDs of watched collections. They stand in for
	// the identity of the cluster: a rebuilt one accepts an old token in silence.
	Collections map[string]string `json:"collections,omitempty"`
	// Sampled says that there are more than those.
	Sampled bool `json:"sampled,omitempty"`
	// Cluster is the id of a sharded cluster, if it may be read. Within one, a
	// collection gets a new UUID when it is moved or resharded.
	Cluster string `json:"cluster,omitempty"`
	// Primary is the last one that is accounted for.
	Primary reign `json:"primary,omitzero"`
}

func (p position) isZero() bool { return p.Version == 0 }

func (p position) time() bson.Timestamp { return bson.Timestamp{T: p.Seconds, I: p.Increment} }

func atTime(t bson.Timestamp) position {
	return position{Version: positionVersion, Seconds: t.T, Increment: t.I}
}

// setToken moves p to a token, whose first bytes are a tag and its cluster time.
func (p *position) setToken(token string) error {
	const (
		timestampTag = 0x82
		headSize     = 9
	)
	head, err := hex.DecodeString(token[:min(len(token), 2*headSize)])
	if err != nil || len(head) < headSize || head[0] != timestampTag {
		return fmt.Errorf("%q is not a resume token, time or duration", token)
	}
	p.Version = positionVersion
	p.Token = token
	p.Seconds = binary.BigEndian.Uint32(head[1:])
	p.Increment = binary.BigEndian.Uint32(head[5:])
	return nil
}

func (p position) encode() (sources.Position, error) {
	text := p.Token
	if text == "" {
		text = time.Unix(int64(p.Seconds), 0).UTC().Format(time.RFC3339)
	}
	state, err := json.Marshal(p)
	return sources.Position{Text: text, State: state}, err
}

func decodePosition(from sources.Position) (position, error) {
	var p position
	if from.IsZero() {
		return p, nil
	}
	if err := json.Unmarshal(from.State, &p); err != nil {
		return p, fmt.Errorf("read change stream position: %w", err)
	}
	if p.Version != positionVersion || p.Seconds == 0 {
		return p, fmt.Errorf("%q is not a change stream position of version %d; set one with `invalidator checkpoint set`", from.Text, positionVersion)
	}
	return p, nil
}

// end returns the last cluster time that a range ending at p includes. A time
// given in whole seconds includes all of its second.
func (p position) end() bson.Timestamp {
	if p.Increment == 0 {
		return bson.Timestamp{T: p.Seconds, I: math.MaxUint32}
	}
	return p.time()
}
