// Package bsonvalue spells the values of documents, so that they are the same from every source.
package bsonvalue

import (
	"encoding/hex"
	"iter"
	"strconv"
	"time"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/arena"
	"github.com/invalidator/invalidator/sources/docpath"
)

// At follows a path from a value. Dates are printed in zone.
func At(from bson.RawValue, path []string, zone *time.Location, strings *arena.Strings) sources.Value {
	return docpath.Resolve(node{from, zone, strings}, path)
}

// A node is a docpath.Node over BSON.
type node struct {
	bson.RawValue
	zone    *time.Location
	strings *arena.Strings
}

func (n node) Field(name string) (node, bool) {
	doc, ok := n.DocumentOK()
	if !ok {
		return n, false
	}
	n.RawValue = doc.Lookup(name)
	return n, !n.IsZero()
}

func (n node) Elements() (iter.Seq[node], bool) {
	array, ok := n.ArrayOK()
	if !ok || len(array) < 5 {
		return nil, false
	}
	return func(yield func(node) bool) {
		rest := array[4 : len(array)-1] // between its length and its final zero
		for {
			element, after, ok := bsoncore.ReadElement(rest)
			if !ok {
				return
			}
			v := element.Value()
			if !yield(node{bson.RawValue{Type: bson.Type(v.Type), Value: v.Data}, n.zone, n.strings}) {
				return
			}
			rest = after
		}
	}, true
}

func (n node) Value() sources.Value {
	var buf [24]byte
	switch n.Type {
	case bson.TypeNull, bson.TypeUndefined:
		return sources.Value{Kind: sources.Null}
	case bson.TypeString:
		return sources.Value{Kind: sources.Text, Text: n.StringValue()}
	case bson.TypeInt32, bson.TypeInt64:
		return sources.Value{Kind: sources.Integer, Text: n.strings.From(strconv.AppendInt(buf[:0], n.AsInt64(), 10))}
	case bson.TypeDouble:
		return sources.Double(n.Double())
	case bson.TypeDecimal128:
		return sources.Value{Kind: sources.Decimal, Text: n.Decimal128().String()}
	case bson.TypeBoolean:
		return sources.Value{Kind: sources.Bool, Text: strconv.FormatBool(n.Boolean())}
	case bson.TypeObjectID:
		return sources.Value{Kind: sources.ObjectID, Text: n.strings.From(hex.AppendEncode(buf[:0], n.RawValue.Value))}
	case bson.TypeDateTime:
		at := n.Time().In(n.zone)
		return sources.Value{Kind: sources.Instant, Text: at.Format("2006-01-02T15:04:05.000Z07:00"), UnixMicro: at.UnixMicro()}
	case bson.TypeBinary:
		// A legacy UUID stays bytes: their order depends on the driver that wrote it.
		subtype, data := n.Binary()
		if id, err := uuid.FromBytes(data); err == nil && subtype == bson.TypeBinaryUUID {
			return sources.Value{Kind: sources.UUID, Text: id.String()}
		}
		return sources.Value{Kind: sources.Binary, Subtype: subtype, Text: string(data)}
	default:
		return sources.Value{Kind: sources.Document}
	}
}
