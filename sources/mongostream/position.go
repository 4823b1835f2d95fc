package mongostream

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/tidwall/gjson"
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
	const timestampTag, headSize = 0x82, 9
	head, err := hex.DecodeString(token[:min(len(token), 2*headSize)])
	if err != nil || len(head) < headSize || head[0] != timestampTag {
		return fmt.Errorf("%q is not a resume token, time or duration", token)
	}
	p.Version, p.Token = positionVersion, token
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

// Now implements sources.Source.
func (s *Source) Now(ctx context.Context) (sources.Position, error) {
	return s.Locate(ctx, sources.Target{})
}

// Locate implements sources.Rewinder. The text is a resume token, bare or as the
// document {"_data": "..."}.
func (s *Source) Locate(ctx context.Context, t sources.Target) (sources.Position, error) {
	now, err := s.now(ctx)
	if err != nil {
		return sources.Position{}, s.named(err)
	}
	p := atTime(now)
	switch {
	case t.Text != "":
		if data := gjson.Get(t.Text, "_data"); data.Exists() {
			t.Text = data.Str
		}
		if err := p.setToken(t.Text); err != nil {
			return sources.Position{}, err
		}
	case !t.Time.IsZero() && t.Time.Unix() <= int64(now.T):
		p = atTime(bson.Timestamp{T: uint32(max(t.Time.Unix(), 1))})
	}
	return p.encode()
}

// end returns the last cluster time that a range ending at p includes. A time
// given in whole seconds includes all of its second.
func (p position) end() bson.Timestamp {
	if p.Increment == 0 {
		return bson.Timestamp{T: p.Seconds, I: math.MaxUint32}
	}
	return p.time()
}

// Reached implements sources.Source.
func (s *Source) Reached(a, b sources.Position) bool {
	p, errA := decodePosition(a)
	q, errB := decodePosition(b)
	return errA == nil && errB == nil && !p.isZero() && !p.time().Before(q.time())
}

// Fence implements sources.Fencer. Now is not enough, since the events of a transaction share their time,
// and a router learns of writes through other routers only when it asks the shards.
func (s *Source) Fence(ctx context.Context) (passed func(sources.Position) bool, err error) {
	now, err := s.timeAfter(ctx, bson.D{{Key: "listDatabases", Value: 1}, {Key: "nameOnly", Value: true}, {Key: "authorizedDatabases", Value: true}})
	return func(p sources.Position) bool {
		at, err := decodePosition(p)
		return err == nil && (at.time().After(now) || at.time().Equal(now) && !at.Partial)
	}, s.named(err)
}
