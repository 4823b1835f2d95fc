package kafka

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/broker"
)

// A value that is too large for one record lies in parts. Its own key then holds a zero byte
// and a head, which is written after the parts that it names, so a reader never sees half of it.

const maxPartBytes = 512 << 10

type head struct {
	Version int    `json:"v"`
	ID      string `json:"id"`
	Parts   int    `json:"parts"`
}

func parseHead(value []byte) (h head, ok bool) {
	text, ok := bytes.CutPrefix(value, []byte{0})
	return h, ok && json.Unmarshal(text, &h) == nil && h.Version == 1
}

func (h head) keys() (keys []string) {
	for n := range h.Parts {
		keys = append(keys, fmt.Sprintf("\x00%s-%d", h.ID, n))
	}
	return keys
}

func isPart(key string) bool { return strings.HasPrefix(key, "\x00") }

// split returns the records that hold a value, with that of its own key last.
func split(key string, value []byte) (records []broker.Record) {
	if len(value) > maxPartBytes || bytes.HasPrefix(value, []byte{0}) {
		parts := slices.Collect(slices.Chunk(value, maxPartBytes))
		h := head{1, rand.Text(), len(parts)}
		for n, key := range h.keys() {
			records = append(records, broker.Record{Key: []byte(key), Value: parts[n]})
		}
		text, _ := json.Marshal(h) // cannot fail
		value = append([]byte{0}, text...)
	}
	return append(records, broker.Record{Key: []byte(key), Value: value})
}

// join returns the value of a key, or nil if a part of it is missing.
func join(records map[string][]byte, key string) (value []byte) {
	h, ok := parseHead(records[key])
	if !ok {
		return records[key]
	}
	for _, key := range h.keys() {
		if records[key] == nil {
			return nil
		}
		value = append(value, records[key]...)
	}
	return value
}
