package main

import (
	"context"
	"log/slog"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/invalidator/invalidator/e2e/lab"
)

// bare is the limit: it reads the log with the worker's libraries and unlinks what
// it has at hand, once, with no checkpoint and no wait for readability.
func bare(kind, address, position, redisAddress string) error {
	ctx, client := context.Background(), redis.NewClient(&redis.Options{Addr: redisAddress})
	unlink := func(keys []string) error {
		pipe := client.Pipeline()
		for part := range slices.Chunk(keys, 512) {
			pipe.Unlink(ctx, part...)
		}
		_, err := pipe.Exec(ctx)
		return err
	}
	if kind == "mysql" {
		return bareBinlog(ctx, address, position, unlink)
	}
	return bareChangeStream(ctx, address, position, unlink)
}

func bareBinlog(ctx context.Context, address, position string, unlink func([]string) error) error {
	gtids, err := mysql.ParseMysqlGTIDSet(position)
	if err != nil {
		return err
	}
	stream, err := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		ServerID: 4243, Host: address, User: lab.User, Password: lab.Password, DiscardGTIDSet: true, Logger: slog.New(slog.DiscardHandler),
	}).StartSyncGTID(gtids)
	for err == nil {
		var first *replication.BinlogEvent
		first, err = stream.GetEvent(ctx)
		if err != nil {
			break
		}
		var keys []string
		for _, e := range append(stream.DumpEvents(), first) {
			if rows, ok := e.Event.(*replication.RowsEvent); ok {
				for _, row := range rows.Rows {
					keys = append(keys, key(int(row[0].(int64))))
				}
			}
		}
		err = unlink(keys)
	}
	return err
}

func bareChangeStream(ctx context.Context, uri, token string, unlink func([]string) error) error {
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	if err != nil {
		return err
	}
	stream, err := client.Database("t").Collection("items").Watch(ctx, bson.A{bson.M{"$project": bson.M{"documentKey": 1}}},
		options.ChangeStream().SetStartAfter(bson.M{"_data": token}))
	var keys []string
	for err == nil && stream.Next(ctx) {
		keys = append(keys, key(int(stream.Current.Lookup("documentKey", "_id").Int64())))
		if stream.RemainingBatchLength() == 0 {
			keys, err = keys[:0], unlink(keys)
		}
	}
	if err != nil {
		return err
	}
	return stream.Err()
}
