package mongostream

import (
	"context"
	"errors"
	"maps"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// compareInterval is how often an open cursor is checked. The driver resumes one by
// itself, on whatever cluster has come to answer.
const compareInterval = 10 * time.Second

// compareCollections notes which collections are no longer the stored ones, and
// stores those that are new.
func (s *session) compareCollections(ctx context.Context) error {
	existing, err := s.collections(ctx)
	if err != nil {
		return err
	}
	cluster, _, err := s.clusterID(ctx)
	if err != nil {
		return err
	}
	s.listed, err = s.now(ctx)
	if err != nil {
		return err
	}
	s.compared = time.Now()

	ids := map[string]string{}
	for _, c := range existing {
		if c.id != "" {
			ids[c.table.String()] = c.id
		}
	}
	sameCluster := cluster != "" && cluster == s.at.Cluster
	for name, id := range s.at.Collections {
		moved := sameCluster && ids[name] != ""
		if t := parseNamespace(name); s.opts.Watches.Cover(t) && ids[name] != id && !moved {
			ids[name] = id
			s.replaced = append(s.replaced, t)
		}
	}
	s.batch.Altered = s.batch.Altered || !maps.Equal(ids, s.at.Collections)
	s.at.Collections = ids
	if len(s.replaced) == 0 {
		s.at.Cluster = cluster
	}
	return nil
}

// clusterID returns "" for a replica set, and if the user may not read the id.
func (s *Source) clusterID(ctx context.Context) (id string, sharded bool, err error) {
	const unauthorized = 13
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var hello struct {
		Message string `bson:"msg"`
	}
	err = s.client.Database("admin").RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Decode(&hello)
	if err != nil || hello.Message != "isdbgrid" {
		return "", false, err
	}
	var version struct {
		Cluster bson.ObjectID `bson:"clusterId"`
	}
	err = s.client.Database("config").Collection("version").FindOne(ctx, bson.D{}).Decode(&version)
	if e, ok := errors.AsType[mongo.ServerError](err); ok && e.HasErrorCode(unauthorized) || errors.Is(err, mongo.ErrNoDocuments) {
		return "", true, nil
	}
	return version.Cluster.Hex(), true, err
}
