package mongostream

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/invalidator/invalidator/sources"
)

// A rewinder is the sources.Rewinder of a deployment.
type rewinder struct{ *deployment }

// Now implements sources.Source.
func (rw rewinder) Now(ctx context.Context) (sources.Position, error) {
	return rw.Locate(ctx, sources.Target{})
}

// Locate implements sources.Rewinder. The text is a resume token, bare or as the
// document {"_data": "..."}.
func (rw rewinder) Locate(ctx context.Context, t sources.Target) (sources.Position, error) {
	now, err := rw.now(ctx)
	if err != nil {
		return sources.Position{}, rw.named(err)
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

// farthest is as far back as the oplog is looked for.
const farthest = 30 * 24 * time.Hour

// Retention implements sources.Rewinder. Reading the oplog takes a right that a router cannot
// give, so it finds by bisection, to a hundredth, how far back a change stream can start.
func (rw rewinder) Retention(ctx context.Context, p sources.Position, _ time.Time) (r sources.Retention, err error) {
	at, err := decodePosition(p)
	if err != nil {
		return r, err
	}
	switch rebuilt, err := rw.rebuiltSince(ctx, at); {
	case err != nil:
		return r, rw.named(err)
	case rebuilt:
		return sources.Retention{Trimmed: true, Lost: "none of the collections that it knows is left"}, nil
	}
	reaches := func(back float64) bool {
		var ok bool
		if err == nil {
			ok, err = rw.canStartAt(ctx, bson.Timestamp{T: at.Seconds - uint32(back), I: at.Increment})
		}
		return ok
	}
	kept := 0.0
	lost := farthest.Seconds()
	switch {
	case reaches(lost):
		return sources.Retention{Behind: farthest}, nil
	case !reaches(kept):
		return sources.Retention{Trimmed: true, Lost: "the oplog has rolled past it"}, rw.named(err)
	}
	for lost-kept > max(1, kept/100) {
		if middle := math.Sqrt((kept+1)*(lost+1)) - 1; reaches(middle) {
			kept = middle
		} else {
			lost = middle
		}
	}
	return sources.Retention{Behind: time.Duration(kept) * time.Second, Trimmed: true}, rw.named(err)
}

// rebuiltSince reports whether every collection that a position knows is gone. Such a cluster takes any token.
func (rw rewinder) rebuiltSince(ctx context.Context, at position) (bool, error) {
	var known []sources.Table
	for name := range at.Collections {
		if t := parseNamespace(name); rw.opts.Watches.Cover(t) {
			known = append(known, t)
		}
	}
	cluster, _, err := rw.clusterID(ctx)
	sameCluster := cluster != "" && cluster == at.Cluster
	if err != nil || len(known) == 0 || sameCluster {
		return false, err
	}
	existing, err := catalog(rw).collectionsAmong(ctx, known)
	isSame := func(c listed) bool { return c.id == at.Collections[c.table.String()] }
	return !slices.ContainsFunc(existing, isSame), err
}

// canStartAt reports whether the oplog still reaches back to t.
func (rw rewinder) canStartAt(ctx context.Context, t bson.Timestamp) (bool, error) {
	const (
		stillReading = 50
		historyLost  = 286
	)
	database := newScope(rw.opts.Watches).database
	start := bson.M{"startAtOperationTime": t}
	if database == "" {
		database = "admin"
		start["allChangesForCluster"] = true
	}
	// A deadline would have the driver set a maxTimeMS of its own.
	asking, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	stopWatching := context.AfterFunc(ctx, cancel)
	defer stopWatching()
	cursor, err := rw.client().Database(database).RunCommandCursor(asking, bson.D{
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
