package mongostream

import (
	"context"
	"encoding/hex"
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
	// collated says that texts compare by more than their bytes.
	collated bool
	fields   []sources.Column
}

// collections lists the watched collections and views that exist.
func (s *Source) collections(ctx context.Context) ([]listed, error) {
	databases := []string{newScope(s.opts.Watches).database}
	if databases[0] == "" {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		var err error
		filter := bson.M{"name": bson.M{"$nin": bson.A{"admin", "config", "local"}}}
		databases, err = s.client().ListDatabaseNames(ctx, filter, options.ListDatabases().SetAuthorizedDatabases(true))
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
	specs, err := s.client().Database(db).ListCollectionSpecifications(ctx, filter)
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
		c.collated = !spec.Options.Lookup("collation").IsZero()
		found = append(found, c)
	}
	return found, err
}

// collectionsAmong lists those of some tables that exist.
func (s *Source) collectionsAmong(ctx context.Context, tables []sources.Table) (all []listed, err error) {
	// The server finds one name at once, and goes through all for a list of them.
	for _, t := range tables {
		found, err := s.collectionsIn(ctx, t.DB, bson.M{"name": t.Name})
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// Names implements sources.Catalog.
func (s *Source) Names(ctx context.Context) ([]sources.Table, error) {
	found, err := s.collections(ctx)
	names := make([]sources.Table, len(found))
	for i, c := range found {
		names[i] = c.table
	}
	return names, s.named(err)
}

// Inspect implements sources.Catalog.
func (s *Source) Inspect(ctx context.Context, tables []sources.Table) ([]sources.TableInfo, map[sources.Table]sources.Problem, error) {
	found, err := s.collectionsAmong(ctx, tables)
	if err != nil {
		return nil, nil, s.named(err)
	}
	problems := map[sources.Table]sources.Problem{}
	for _, c := range found {
		if p, faulty := s.checkCollection(c); faulty {
			problems[c.table] = p
		}
	}
	infos, err := s.describeAll(ctx, found)
	return infos, problems, s.named(err)
}

func (s *Source) describeAll(ctx context.Context, found []listed) (infos []sources.TableInfo, err error) {
	for _, c := range found {
		if c.kind != "collection" {
			continue
		}
		info, err := s.describe(ctx, c)
		if err != nil {
			return nil, err
		}
		infos = append(infos, info)
	}
	return infos, nil
}

func (s *Source) describe(ctx context.Context, c listed) (sources.TableInfo, error) {
	info := sources.TableInfo{Table: c.table, Keys: [][]string{{"_id"}}, KeyOnly: !c.images}
	collection := s.client().Database(c.table.DB).Collection(c.table.Name)
	indexes, err := collection.Indexes().ListSpecifications(ctx)

	if err == nil {
		info.Fields, err = s.idKinds(ctx, collection)
		info.Fields = append(info.Fields, c.fields...)
	}
	for _, index := range indexes {
		elements, _ := index.KeysDocument.Elements() // the driver has checked it
		key := make([]string, len(elements))
		for i, e := range elements {
			key[i] = e.Key()
		}
		info.Indexes = append(info.Indexes, key)
		if index.Unique != nil && *index.Unique {
			info.Keys = append(info.Keys, key)
		}
	}
	return info, err
}
