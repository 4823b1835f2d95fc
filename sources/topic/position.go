package topic

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/sources"
)

const (
	positionVersion = 1
	// startText is the position before any record.
	startText = "start"
)

// A position has a mark in each partition. One that it lacks has appeared since.
type position struct {
	marks map[broker.Partition]mark
	// globs are the topics that were being read.
	globs []string
}

// A mark is the next offset to read.
type mark struct {
	Offset int64 `json:"at"`
	// Last is the fingerprint of the record before it, or 0. It tells a topic from one that was made again.
	Last uint32 `json:"last,omitempty"`
}

type storedPosition struct {
	Version int                     `json:"v"`
	Globs   []string                `json:"globs"`
	Topics  map[string]map[int]mark `json:"topics"`
}

func comparePartitions(a, b broker.Partition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.ID, b.ID))
}

func (p position) encode() sources.Position {
	stored := storedPosition{Version: positionVersion, Globs: p.globs, Topics: map[string]map[int]mark{}}
	var texts []string
	for _, partition := range slices.SortedFunc(maps.Keys(p.marks), comparePartitions) {
		if stored.Topics[partition.Topic] == nil {
			stored.Topics[partition.Topic] = map[int]mark{}
		}
		stored.Topics[partition.Topic][partition.ID] = p.marks[partition]
		texts = append(texts, fmt.Sprintf("%s:%d:%d", partition.Topic, partition.ID, p.marks[partition].Offset))
	}
	state, _ := json.Marshal(stored) // texts and numbers cannot fail
	return sources.Position{Text: cmp.Or(strings.Join(texts, ","), startText), State: state}
}

func decodePosition(p sources.Position) (position, error) {
	var stored storedPosition
	if json.Unmarshal(p.State, &stored) != nil || stored.Version != positionVersion || stored.Topics == nil {
		return position{}, errors.New("the position is not one in Kafka topics, or is from a later version")
	}
	decoded := position{map[broker.Partition]mark{}, stored.Globs}
	for topic, marks := range stored.Topics {
		for id, m := range marks {
			decoded.marks[broker.Partition{Topic: topic, ID: id}] = m
		}
	}
	return decoded, nil
}

// parseMarks reads a position as a user types it, such as orders:0:17,orders:1:4.
func parseMarks(text string) (map[broker.Partition]mark, error) {
	marks := map[broker.Partition]mark{}
	if text == startText {
		return marks, nil
	}
	for item := range strings.SplitSeq(text, ",") {
		topic, rest, _ := strings.Cut(strings.TrimSpace(item), ":")
		idText, offsetText, _ := strings.Cut(rest, ":")
		id, errID := strconv.ParseUint(idText, 10, 31)
		offset, errOffset := strconv.ParseUint(offsetText, 10, 63)
		if errID != nil || errOffset != nil {
			return nil, fmt.Errorf("%q is not a list of topic:partition:offset, time or duration", text)
		}
		marks[broker.Partition{Topic: topic, ID: int(id)}] = mark{Offset: int64(offset)}
	}
	return marks, nil
}

// Reached implements sources.Source.
func (*Source) Reached(a, b sources.Position) bool {
	here, errA := decodePosition(a)
	there, errB := decodePosition(b)
	for p, m := range there.marks {
		if here.marks[p].Offset < m.Offset {
			return false
		}
	}
	return errA == nil && errB == nil
}
