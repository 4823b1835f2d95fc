package mongostream

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/arena"
	"github.com/invalidator/invalidator/sources/internal/bsonvalue"
)

// A catalog is the sources.Catalog of a deployment.
type catalog struct{ *deployment }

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
func (cat catalog) collections(ctx context.Context) ([]listed, error) {
	databases := []string{newScope(cat.opts.Watches).database}
	if databases[0] == "" {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		var err error
		filter := bson.M{"name": bson.M{"$nin": bson.A{"admin", "config", "local"}}}
		databases, err = cat.client().ListDatabaseNames(ctx, filter, options.ListDatabases().SetAuthorizedDatabases(true))
		if err != nil {
			return nil, err
		}
	}
	var all []listed
	for _, db := range databases {
		if cat.opts.Watches.Cover(sources.Table{DB: db}) {
			found, err := cat.collectionsIn(ctx, db, bson.M{})
			if err != nil {
				return nil, err
			}
			all = append(all, found...)
		}
	}
	slices.SortFunc(all, func(a, b listed) int { return strings.Compare(a.table.String(), b.table.String()) })
	return all, nil
}

// collectionsIn lists the watched collections of a database that fit a filter.
func (cat catalog) collectionsIn(ctx context.Context, db string, filter bson.M) ([]listed, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	specs, err := cat.client().Database(db).ListCollectionSpecifications(ctx, filter)
	var found []listed
	for _, spec := range specs {
		c := listed{table: sources.Table{DB: db, Name: spec.Name}, kind: spec.Type, fields: declaredFields(spec.Options)}
		if !cat.opts.Watches.Cover(c.table) || strings.HasPrefix(spec.Name, "system.") {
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
func (cat catalog) collectionsAmong(ctx context.Context, tables []sources.Table) (all []listed, err error) {
	// The server finds one name at once, and goes through all for a list of them.
	for _, t := range tables {
		found, err := cat.collectionsIn(ctx, t.DB, bson.M{"name": t.Name})
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// Names implements sources.Catalog.
func (cat catalog) Names(ctx context.Context) ([]sources.Table, error) {
	found, err := cat.collections(ctx)
	names := make([]sources.Table, len(found))
	for i, c := range found {
		names[i] = c.table
	}
	return names, cat.named(err)
}

// Inspect implements sources.Catalog.
func (cat catalog) Inspect(ctx context.Context, tables []sources.Table) ([]sources.TableInfo, map[sources.Table]sources.Problem, error) {
	found, err := cat.collectionsAmong(ctx, tables)
	if err != nil {
		return nil, nil, cat.named(err)
	}
	problems := map[sources.Table]sources.Problem{}
	for _, c := range found {
		if p, faulty := cat.checkCollection(c); faulty {
			problems[c.table] = p
		}
	}
	infos, err := cat.describeAll(ctx, found)
	return infos, problems, cat.named(err)
}

func (cat catalog) describeAll(ctx context.Context, found []listed) (infos []sources.TableInfo, err error) {
	for _, c := range found {
		if c.kind != "collection" {
			continue
		}
		info, err := cat.describe(ctx, c)
		if err != nil {
			return nil, err
		}
		infos = append(infos, info)
	}
	return infos, nil
}

// describe reads a collection's indexes, and the kinds of its ids.
func (cat catalog) describe(ctx context.Context, c listed) (sources.TableInfo, error) {
	info := sources.TableInfo{Table: c.table, Keys: [][]string{{"_id"}}, KeyOnly: !c.images}
	collection := cat.client().Database(c.table.DB).Collection(c.table.Name)
	indexes, err := collection.Indexes().ListSpecifications(ctx)

	if err == nil {
		info.Fields, err = cat.idKinds(ctx, collection)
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

// checkCollection reports one whose changes cannot give its rules' keys.
func (cat catalog) checkCollection(c listed) (p sources.Problem, faulty bool) {
	watch, _ := cat.opts.Watches.For(c.table)
	switch {
	case c.kind != "collection":
		return sources.Problem{
			What:   fmt.Sprintf("%s is a %s, and has no change events", c.table, c.kind),
			Remedy: "write rules for plain collections",
		}, true
	case !c.images && slices.ContainsFunc(watch.Fields, func(f string) bool { return !inID(f) }):
		return sources.Problem{
			What: c.table.String() + " keeps no pre-images, so its updates and deletes are gaps",
			Remedy: fmt.Sprintf("run db.getSiblingDB(%q).runCommand({collMod: %q, changeStreamPreAndPostImages: {enabled: true}})",
				c.table.DB, c.table.Name),
		}, true
	}
	return p, false
}

// idKinds returns the kinds of the least and the greatest _id. Values sort by their
// type first, so if those agree, all do.
func (cat catalog) idKinds(ctx context.Context, collection *mongo.Collection) (fields []sources.Column, err error) {
	for _, direction := range []int{1, -1} {
		doc, err := collection.FindOne(ctx, bson.D{}, options.FindOne().SetSort(bson.M{"_id": direction}).SetProjection(bson.M{"_id": 1})).Raw()
		if errors.Is(err, mongo.ErrNoDocuments) {
			break
		} else if err != nil {
			return nil, err
		}
		fields = append(fields, sources.Column{Name: "_id", Kind: bsonvalue.At(doc.Lookup("_id"), nil, cat.opts.Location, &arena.Strings{}).Kind})
	}
	return fields, nil
}

// SamplePaths implements sources.PathFinder. It leaves out the paths that only one document
// has, whose names may be data.
func (cat catalog) SamplePaths(ctx context.Context, t sources.Table) ([]string, error) {
	cursor, err := cat.client().Database(t.DB).Collection(t.Name).Find(ctx, bson.D{}, options.Find().SetLimit(sampledDocuments))
	if err != nil {
		return nil, cat.named(err)
	}
	defer func() { _ = cursor.Close(ctx) }() // the server reaps what is left
	counts := map[string]int{}
	for cursor.Next(ctx) {
		countPaths(cursor.Current, "", counts)
	}
	maps.DeleteFunc(counts, func(_ string, n int) bool { return n < 2 })
	return slices.Sorted(maps.Keys(counts)), cat.named(cursor.Err())
}

// declaredKinds are the types of a validator that a purge can use. They tell only of the documents that were written under it.

var declaredKinds = map[string]sources.Kind{"int": sources.Integer, "long": sources.Integer, "objectId": sources.ObjectID}

// declaredFields returns the top-level fields that a collection's options give one type.
func declaredFields(collection bson.Raw) (fields []sources.Column) {
	level, _ := collection.Lookup("validationLevel").StringValueOK()
	action, _ := collection.Lookup("validationAction").StringValueOK()
	properties, ok := collection.Lookup("validator", "$jsonSchema", "properties").DocumentOK()
	if !ok || level == "off" || action == "warn" {
		return nil
	}
	elements, _ := properties.Elements()
	for _, e := range elements {
		property, _ := e.Value().DocumentOK()
		name, _ := property.Lookup("bsonType").StringValueOK()
		if kind, ok := declaredKinds[name]; ok && e.Key() != "_id" {
			fields = append(fields, sources.Column{Name: e.Key(), Kind: kind, Usual: true})
		}
	}
	return fields
}

const (
	sampledDocuments = 20
	sampledDepth     = 3
)

// countPaths counts each path of a document that leads to a plain value.
func countPaths(doc bson.Raw, prefix string, counts map[string]int) {
	elements, _ := doc.Elements() // the server sends none that is malformed
	for _, e := range elements {
		inner, nested := e.Value().DocumentOK()
		switch {
		case e.Key() == "" || strings.ContainsAny(e.Key(), ".$"):
		case !nested:
			counts[prefix+e.Key()]++
		case strings.Count(prefix, ".") < sampledDepth-1:
			countPaths(inner, prefix+e.Key()+".", counts)
		}
	}
}
