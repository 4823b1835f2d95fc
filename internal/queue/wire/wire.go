// Package wire is the stored form of deletes, in Kafka records and in dead
// letters: JSON that an operator can read, and that keeps binary keys whole.
package wire

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

const recordVersion = 1

// maxBytes keeps a record well under Kafka's default limit of 1 MiB.
const maxBytes = 256 << 10

// A Group is deletes that differ only in their keys.
type Group struct {
	Rule string `json:"rule"`
	Op   string `json:"op"`
	// Node, if set, is the only node that needs them.
	Node string `json:"node,omitempty"`
	// Base64 applies to keys and fields.
	Base64 bool     `json:"base64,omitempty"`
	Keys   []string `json:"keys"`
	Fields []string `json:"fields,omitempty"`
}

var opNames = []string{
	sinks.OpKey: "key", sinks.OpField: "field", sinks.OpPattern: "pattern", sinks.OpMembers: "members", sinks.OpBump: "bump",
	sinks.OpCached | sinks.OpKey: "cached key", sinks.OpCached | sinks.OpField: "cached field", sinks.OpCached | sinks.OpPattern: "cached pattern",
	sinks.OpCached | sinks.OpMembers: "cached members", sinks.OpCached | sinks.OpBump: "cached bump",
}

func hasField(op sinks.Op) bool { return op.Base() == sinks.OpField || op.Base() == sinks.OpMembers }

// Pack groups deletes. Their order is not kept.
func Pack(deletes []sinks.Delete) []Group {
	var groups []Group
	type kind struct {
		rule, node     string
		op             sinks.Op
		binary, fields bool
	}
	indexes := map[kind]int{}
	var last kind
	var g *Group
	for _, d := range deletes {
		if k := (kind{d.Rule, d.Node, d.Op, !utf8.ValidString(d.Key) || !utf8.ValidString(d.Field), hasField(d.Op) || d.Field != ""}); g == nil || k != last {
			if _, ok := indexes[k]; !ok {
				indexes[k] = len(groups)
				groups = append(groups, Group{Rule: k.rule, Node: k.node, Op: opNames[k.op], Base64: k.binary})
				if len(groups) == 1 { // as a rule it is the only one
					groups[0].Keys = make([]string, 0, len(deletes))
				}
			}
			g = &groups[indexes[k]]
			last = k
		}
		if g.Base64 {
			d.Key = base64.StdEncoding.EncodeToString([]byte(d.Key))
			d.Field = base64.StdEncoding.EncodeToString([]byte(d.Field))
		}
		g.Keys = append(g.Keys, d.Key)
		if last.fields {
			g.Fields = append(g.Fields, d.Field)
		}
	}
	return groups
}

// Unpack reverses Pack.
func Unpack(groups []Group) ([]sinks.Delete, error) { return appendGroups(nil, groups) }

// appendGroups appends the deletes of some groups.
func appendGroups(deletes []sinks.Delete, groups []Group) (_ []sinks.Delete, err error) {
	for _, g := range groups {
		op := slices.Index(opNames, g.Op)
		bumpsFields := sinks.Op(op).Base() == sinks.OpBump && g.Fields != nil
		hasFields := hasField(sinks.Op(op)) || bumpsFields
		if op < 0 || g.Op == "" || (hasFields && len(g.Fields) != len(g.Keys)) {
			return nil, fmt.Errorf("a group with op %.20q is not valid", g.Op)
		}
		text := func(s string) string {
			if !g.Base64 {
				return s
			}
			b, failure := base64.StdEncoding.DecodeString(s)
			if failure != nil {
				err = failure
			}
			return string(b)
		}
		deletes = slices.Grow(deletes, len(g.Keys))
		for i, key := range g.Keys {
			d := sinks.Delete{Op: sinks.Op(op), Key: text(key), Rule: g.Rule, Node: g.Node}
			if hasFields {
				d.Field = text(g.Fields[i])
			}
			deletes = append(deletes, d)
		}
	}
	return deletes, err
}

// Split returns deletes in as many JSON values as it takes to keep each small.
// Wrap makes the value for some of them.
func Split(deletes []sinks.Delete, wrap func([]Group) any) (values [][]byte) {
	for part := range slices.Chunk(deletes, 4096) {
		value, _ := json.Marshal(wrap(Pack(part))) // text and times cannot fail
		if half := len(part) / 2; len(value) > maxBytes && half > 0 {
			values = slices.Concat(values, Split(part[:half], wrap), Split(part[half:], wrap))
		} else {
			values = append(values, value)
		}
	}
	return values
}

type record struct {
	Version   int       `json:"v"`
	Committed time.Time `json:"committed,omitzero"`
	Groups    []Group   `json:"deletes"`
}

// Records returns the values of the Kafka records that hold deletes.
func Records(deletes []sinks.Delete, committed time.Time) [][]byte {
	return Split(deletes, func(groups []Group) any { return record{recordVersion, committed.UTC(), groups} })
}

// lists hold the deletes of a record until they are packed.
var lists = sync.Pool{New: func() any { return new([]sinks.Delete) }}

// ReadRecord reverses Records. Its errors never quote the value.
func ReadRecord(value []byte) (deletes packed.Deletes, committed time.Time, err error) {
	var r record
	// This takes under half the time of encoding/json, and refuses broken text instead of changing a key.
	switch err := jsonv2.Unmarshal(value, &r, jsonv2.MatchCaseInsensitiveNames(true)); {
	case r.Version > recordVersion:
		return "", committed, fmt.Errorf("it has version %d; upgrade this worker, then retry it", r.Version)
	case err != nil || r.Version != recordVersion:
		return "", committed, errors.New("it is not a record of deletes")
	}

	list := lists.Get().(*[]sinks.Delete)
	defer lists.Put(list)
	*list, err = appendGroups((*list)[:0], r.Groups)
	return packed.Pack(*list), r.Committed, err
}
