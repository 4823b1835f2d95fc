package mongostream

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/invalidator/invalidator/sources"
)

const (
	// compareInterval is how often an open cursor is checked. The driver resumes one by
	// itself, on whatever cluster has come to answer.
	compareInterval = 10 * time.Second
	// maxWitnesses is how many collections vouch for the cluster.
	maxWitnesses = 16
)

// listCollections starts a session with all that exist.
func (s *session) listCollections(ctx context.Context) error {
	existing, err := s.collections(ctx)
	if err != nil {
		return err
	}
	before := s.schema
	s.schema = &schema{bytewise: map[sources.Table]bool{}}
	for _, c := range existing {
		s.schema.bytewise[c.table] = !c.collated
		if _, known := before.bytewise[c.table]; !known {
			s.batch.Seen = append(s.batch.Seen, sources.TableInfo{Table: c.table, Fields: c.fields})
		}
	}
	return s.compare(ctx, existing)
}

// compareCollections looks at the witnesses again, and at others if there is room for more.
func (s *session) compareCollections(ctx context.Context) error {
	var asked []sources.Table
	for name := range s.at.Collections {
		asked = append(asked, parseNamespace(name))
	}
	if len(asked) < maxWitnesses {
		return s.listCollections(ctx)
	}
	existing, err := s.collectionsAmong(ctx, asked)
	if err != nil {
		return err
	}
	return s.compare(ctx, existing)
}

// compare notes which collections are no longer the stored ones, and stores others as there is room.
func (s *session) compare(ctx context.Context, existing []listed) error {
	cluster, sharded, err := s.clusterID(ctx)
	if err != nil {
		return err
	}
	s.sharded = sharded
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
	witnesses := map[string]string{}
	for name, id := range s.at.Collections {
		moved := sameCluster && ids[name] != ""
		switch t := parseNamespace(name); {
		case !s.opts.Watches.Cover(t):
		case ids[name] != id && !moved:
			witnesses[name] = id
			s.replaced = append(s.replaced, t)
		case len(witnesses) < maxWitnesses && ids[name] != "":
			witnesses[name] = ids[name]
		}
	}
	for _, c := range existing {
		if _, has := witnesses[c.table.String()]; !has && c.id != "" && len(witnesses) < maxWitnesses {
			witnesses[c.table.String()] = c.id
		}
	}

	s.at.Collections = witnesses
	if len(s.replaced) == 0 {
		s.at.Cluster, s.at.Sampled = cluster, false
	}
	s.at.Sampled = s.at.Sampled || len(s.schema.bytewise) > maxWitnesses
	return nil
}

// meet notes a collection that an event shows to exist.
func (s *session) meet(ctx context.Context, t sources.Table) error {
	_, known := s.schema.bytewise[t]
	_, witness := s.at.Collections[t.String()]
	if !known {
		s.schema = s.schema.with(t)
		s.batch.Seen = append(s.batch.Seen, sources.TableInfo{Table: t})
	}
	if witness || len(s.at.Collections) >= maxWitnesses {
		s.at.Sampled = s.at.Sampled || !witness
		return nil
	}
	found, err := s.collectionsAmong(ctx, []sources.Table{t})
	s.at.Collections[t.String()] = "" // if it is gone, its drop is to come
	for _, c := range found {
		s.at.Collections[t.String()], s.schema.bytewise[t] = c.id, !c.collated
	}
	return err
}

// clusterID returns "" for a replica set, and if the user may not read the id.
func (s *Source) clusterID(ctx context.Context) (id string, sharded bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var hello struct {
		Message string `bson:"msg"`
	}
	err = s.client().Database("admin").RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Decode(&hello)
	if err != nil || hello.Message != "isdbgrid" {
		return "", false, err
	}
	var version struct {
		Cluster bson.ObjectID `bson:"clusterId"`
	}
	err = s.client().Database("config").Collection("version").FindOne(ctx, bson.D{}).Decode(&version)
	if isRefused(err) || errors.Is(err, mongo.ErrNoDocuments) {
		return "", true, nil
	}
	return version.Cluster.Hex(), true, err
}
