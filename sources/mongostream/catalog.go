package mongostream

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/invalidator/invalidator/sources"
)

// A listed collection is one entry of listCollections.
type listed struct {
	table  sources.Table
	id     string
	kind   string
	images bool
	fields []sources.Column
}

// collections lists the watched collections and views that exist.
func (s *Source) collections(ctx context.Context) ([]listed, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	databases := []string{newScope(s.opts.Watches).database}
	if databases[0] == "" {
		var err error
		filter := bson.M{"name": bson.M{"$nin": bson.A{"admin", "config", "local"}}}
		databases, err = s.client.ListDatabaseNames(ctx, filter, options.ListDatabases().SetAuthorizedDatabases(true))
		if err != nil {
			return nil, err
		}
	}
	var all []listed
	for _, db := range databases {
		if s.opts.Watches.Cover(sources.Table{DB: db}) {
			found, err := s.collectionsIn(ctx, db, bson.M{})
			if err != nil {
				return nil, err
			}
			all = append(all, found...)
		}
	}
	slices.SortFunc(all, func(a, b listed) int { return strings.Compare(a.table.String(), b.table.String()) })
	return all, nil
}

func (s *Source) collectionsIn(ctx context.Context, db string, filter bson.M) ([]listed, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	specs, err := s.client.Database(db).ListCollectionSpecifications(ctx, filter)
	var found []listed
	for _, spec := range specs {
		c := listed{table: sources.Table{DB: db, Name: spec.Name}, kind: spec.Type, fields: declaredFields(spec.Options)}
		if !s.opts.Watches.Cover(c.table) || strings.HasPrefix(spec.Name, "system.") {
			continue
		}
		if spec.UUID != nil {
			c.id = hex.EncodeToString(spec.UUID.Data)
		}
		c.images, _ = spec.Options.Lookup("changeStreamPreAndPostImages", "enabled").BooleanOK()
		found = append(found, c)
	}
	return found, err
}

// Tables implements sources.Reader.
func (s *Source) Tables(ctx context.Context) ([]sources.TableInfo, error) {
	found, err := s.collections(ctx)
	if err != nil {
		return nil, s.named(err)
	}
	var infos []sources.TableInfo
	for _, c := range found {
		if c.kind != "collection" {
			continue
		}
		info := sources.TableInfo{Table: c.table, Keys: [][]string{{"_id"}}, KeyOnly: !c.images}
		collection := s.client.Database(c.table.DB).Collection(c.table.Name)
		indexes, err := collection.Indexes().ListSpecifications(ctx)
		if err == nil {
			info.Rows, err = collection.EstimatedDocumentCount(ctx)
		}
		if err == nil {
			info.Fields, err = s.idKinds(ctx, collection)
			info.Fields = append(info.Fields, c.fields...)
		}
		if err != nil {
			return nil, s.named(err)
		}
		for _, index := range indexes {
			if elements, _ := index.KeysDocument.Elements(); index.Unique != nil && *index.Unique {
				key := make([]string, len(elements))
				for i, e := range elements {
					key[i] = e.Key()
				}
				info.Keys = append(info.Keys, key)
			}
		}
		infos = append(infos, info)
	}
	return infos, nil
}

// Check implements sources.Reader.
func (s *Source) Check(ctx context.Context) ([]sources.Problem, error) {
	if _, err := s.now(ctx); err != nil {
		return nil, s.named(err)
	}
	probe := session{stream: &stream{Source: s, scope: newScope(s.opts.Watches)}}
	role := "readAnyDatabase, since the rules span databases"
	if probe.scope.database != "" {
		role = "read on " + probe.scope.database
	}
	cursor, err := probe.open(ctx)
	var found []listed
	if err == nil {
		_ = cursor.Close(ctx) // opening it was the test
		found, err = s.collections(ctx)
	}
	var problems []sources.Problem
	if err != nil {
		problems = append(problems, sources.Problem{What: "the change stream cannot be opened: " + err.Error(), Remedy: "grant the user the role " + role})
	}
	if id, sharded, err := s.clusterID(ctx); err == nil && sharded && id == "" {
		problems = append(problems, sources.Problem{
			Warning: true, What: "the cluster's id cannot be read, so resharding or movePrimary is taken for a rebuilt cluster, and is a gap",
			Remedy: "grant the user find on config.version",
		})
	}
	for _, c := range found {
		watch, _ := s.opts.Watches.For(c.table)
		switch {
		case c.kind != "collection":
			problems = append(problems, sources.Problem{
				What:   fmt.Sprintf("%s is a %s, and has no change events", c.table, c.kind),
				Remedy: "write rules for plain collections",
			})
		case !c.images && slices.ContainsFunc(watch.Fields, func(f string) bool { return !inID(f) }):
			problems = append(problems, sources.Problem{
				What: c.table.String() + " keeps no pre-images, so its updates and deletes are gaps",
				Remedy: fmt.Sprintf("run db.getSiblingDB(%q).runCommand({collMod: %q, changeStreamPreAndPostImages: {enabled: true}})",
					c.table.DB, c.table.Name),
			})
		}
	}
	return problems, nil
}
