package mongostream

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// A deployment is a replica set or a sharded cluster, and the way to it. Every part of a Source shares one.
type deployment struct {
	opts    Options
	clients clients
}

func (d *deployment) client() *mongo.Client { return d.clients.current().Client }

// now returns the time of the newest write.
func (d *deployment) now(ctx context.Context) (bson.Timestamp, error) {
	return d.timeAfter(ctx, bson.D{{Key: "ping", Value: 1}})
}

// timeAfter runs a command, and returns the time of the last write that the server then knows of.
func (d *deployment) timeAfter(ctx context.Context, command bson.D) (bson.Timestamp, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var reply struct {
		OperationTime bson.Timestamp `bson:"operationTime"`
	}
	err := d.client().Database("admin").RunCommand(ctx, command).Decode(&reply)
	if err == nil && reply.OperationTime.IsZero() {
		err = errors.New("a standalone server has no change stream; start it with --replSet and run rs.initiate()")
	}
	return reply.OperationTime, err
}

// named says which servers err came from, without the login in the URI.
func (d *deployment) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("mongodb at %s: %w", d.clients.current().hosts, err)
}

// clusterID returns "" for a replica set, and if the user may not read the id.
func (d *deployment) clusterID(ctx context.Context) (id string, sharded bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var hello struct {
		Message string `bson:"msg"`
	}
	err = d.client().Database("admin").RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Decode(&hello)
	if err != nil || hello.Message != "isdbgrid" {
		return "", false, err
	}
	var version struct {
		Cluster bson.ObjectID `bson:"clusterId"`
	}
	err = d.client().Database("config").Collection("version").FindOne(ctx, bson.D{}).Decode(&version)
	if isRefused(err) || errors.Is(err, mongo.ErrNoDocuments) {
		return "", true, nil
	}
	return version.Cluster.Hex(), true, err
}
