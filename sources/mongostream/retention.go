package mongostream

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/invalidator/invalidator/sources"
)

// farthest is as far back as the oplog is looked for.
const farthest = 30 * 24 * time.Hour

// Retention implements sources.Rewinder. Reading the oplog takes a right that a router cannot
// give, so it finds by bisection, to a hundredth, how far back a change stream can start.
func (s *Source) Retention(ctx context.Context, p sources.Position, _ time.Time) (r sources.Retention, err error) {
	at, err := decodePosition(p)
	if err != nil {
		return r, err
	}
	switch rebuilt, err := s.rebuiltSince(ctx, at); {
	case err != nil:
		return r, s.named(err)
	case rebuilt:
		return sources.Retention{Trimmed: true, Lost: "none of the collections that it knows is left"}, nil
	}
	reaches := func(back float64) bool {
		var ok bool
		if err == nil {
			ok, err = s.canStartAt(ctx, bson.Timestamp{T: at.Seconds - uint32(back), I: at.Increment})
		}
		return ok
	}
	kept, lost := 0.0, farthest.Seconds()
	switch {
	case reaches(lost):
		return sources.Retention{Behind: farthest}, nil
	case !reaches(kept):
		return sources.Retention{Trimmed: true, Lost: "the oplog has rolled past it"}, s.named(err)
	}
	for lost-kept > max(1, kept/100) {
		if middle := math.Sqrt((kept+1)*(lost+1)) - 1; reaches(middle) {
			kept = middle
		} else {
			lost = middle
		}
	}
	return sources.Retention{Behind: time.Duration(kept) * time.Second, Trimmed: true}, s.named(err)
}

// rebuiltSince reports whether every witness of a position is gone. Such a cluster takes any token.
func (s *Source) rebuiltSince(ctx context.Context, at position) (bool, error) {
	var witnesses []sources.Table
	for name := range at.Collections {
		if t := parseNamespace(name); s.opts.Watches.Cover(t) {
			witnesses = append(witnesses, t)
		}
	}
	cluster, _, err := s.clusterID(ctx)
	if err != nil || len(witnesses) == 0 || cluster != "" && cluster == at.Cluster {
		return false, err
	}
	existing, err := s.collectionsAmong(ctx, witnesses)
	return !slices.ContainsFunc(existing, func(c listed) bool { return c.id == at.Collections[c.table.String()] }), err
}

func (s *Source) canStartAt(ctx context.Context, t bson.Timestamp) (bool, error) {
	const stillReading, historyLost = 50, 286
	database, start := newScope(s.opts.Watches).database, bson.M{"startAtOperationTime": t}
	if database == "" {
		database, start["allChangesForCluster"] = "admin", true
	}
	// A deadline would have the driver set a maxTimeMS of its own.
	asking, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	cursor, err := s.client().Database(database).RunCommandCursor(asking, bson.D{
		{Key: "aggregate", Value: 1}, {Key: "pipeline", Value: bson.A{bson.M{"$changeStream": start}, bson.M{"$project": bson.M{"_id": 1}}}},
		{Key: "cursor", Value: bson.M{"batchSize": 1}}, {Key: "maxTimeMS", Value: 250},
	})
	if err == nil {
		defer cursor.Close(asking)
		if cursor.RemainingBatchLength() == 0 { // a router asks its shards only for the next batch
			cursor.SetMaxAwaitTime(100 * time.Millisecond)
			cursor.TryNext(asking)
		}
		err = cursor.Err()
	}
	if e, ok := errors.AsType[mongo.CommandError](err); ok && (e.Code == stillReading || e.Code == historyLost) {
		return e.Code == stillReading, nil
	}
	return err == nil, err
}
