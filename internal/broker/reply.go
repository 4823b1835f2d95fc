package broker

import (
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"
)

// The library inflates every batch of a reply, however large. So it is given a reply of ours, in which
// the records stay bytes. It has one type of reply for the whole process, so its own Client.Fetch cannot be used beside this.
// TestTheLibraryDecodesIntoOurReply fails if an upgrade changes its reply, or no longer takes ours.
func init() { protocol.Register(&fetch.Request{}, &FetchReply{}) } //nolint:gochecknoinits // before any request

// A FetchReply is what a transport returns for a fetch.
type FetchReply struct {
	ThrottleTimeMs int32        `kafka:"min=v1,max=v11"`
	ErrorCode      int16        `kafka:"min=v7,max=v11"`
	SessionID      int32        `kafka:"min=v7,max=v11"`
	Topics         []TopicReply `kafka:"min=v0,max=v11"`
}

// ApiKey implements protocol.Message.
func (*FetchReply) ApiKey() protocol.ApiKey { return protocol.Fetch } //nolint:revive // the library's name

// A TopicReply is part of a FetchReply.
type TopicReply struct {
	Topic      string           `kafka:"min=v0,max=v11"`
	Partitions []PartitionReply `kafka:"min=v0,max=v11"`
}

// A PartitionReply is part of a TopicReply.
type PartitionReply struct {
	Partition            int32                       `kafka:"min=v0,max=v11"`
	ErrorCode            int16                       `kafka:"min=v0,max=v11"`
	HighWatermark        int64                       `kafka:"min=v0,max=v11"`
	LastStableOffset     int64                       `kafka:"min=v4,max=v11"`
	LogStartOffset       int64                       `kafka:"min=v5,max=v11"`
	AbortedTransactions  []fetch.ResponseTransaction `kafka:"min=v4,max=v11"`
	PreferredReadReplica int32                       `kafka:"min=v11,max=v11"`
	Batches              []byte                      `kafka:"min=v0,max=v11,nullable"`
}
