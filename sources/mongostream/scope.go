package mongostream

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/invalidator/invalidator/sources"
)

// A scope is what the server is asked to send.
type scope struct {
	// database is the one that is watched, or empty for the whole cluster,
	// which takes wider rights.
	database string
	// collection is set if no other is watched. The server then needs no filter, which saves it a fifth of its work.
	collection string
	// tables are the watched names and globs, in order.
	tables []sources.Table
	// fingerprint changes with tables.
	fingerprint string
	// paths are the top-level fields to keep of each image, or none if _id is enough.
	paths   []string
	changed bool
}

// newScope returns the narrowest stream that covers some watches: that of one collection, one database or the whole deployment.
func newScope(watches sources.Watches) scope {
	var s scope
	for i, w := range watches {
		if i == 0 {
			s.database = w.Table.DB
		}
		if w.Table.DB != s.database || strings.Contains(w.Table.DB, "*") {
			s.database = ""
		}
		s.tables = append(s.tables, w.Table)
		s.changed = s.changed || w.Changed
		for _, f := range w.Fields {
			if !inID(f) {
				s.paths = append(s.paths, heads(f)...)
			}
		}
	}
	s.paths = slices.Compact(slices.Sorted(slices.Values(s.paths)))
	slices.SortFunc(s.tables, func(a, b sources.Table) int { return strings.Compare(a.String(), b.String()) })
	s.tables = slices.Compact(s.tables)
	if len(s.tables) == 1 && !s.tables[0].IsGlob() {
		s.collection = s.tables[0].Name
	}
	s.fingerprint = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, s.tables)))
	return s
}

func inID(field string) bool { return field == "_id" || strings.HasPrefix(field, "_id.") }

// A watchable is a cluster, a database or a collection.
type watchable interface {
	Watch(context.Context, any, ...options.Lister[options.ChangeStreamOptions]) (*mongo.ChangeStream, error)
}

// narrowest returns the least that holds all the watched collections.
func (s scope) narrowest(client *mongo.Client) watchable {
	switch {
	case s.collection != "":
		return client.Database(s.database).Collection(s.collection)
	case s.database != "":
		return client.Database(s.database)
	default:
		return client
	}
}

// filter selects the events of the watched collections.
// A rename onto a watched name, which is also what $out does, names it only in "to".
func (s scope) filter() bson.M {
	branches := []bson.M{{"operationType": "invalidate"}}
	named := map[string][]string{}
	for _, t := range s.tables {
		if t.IsGlob() {
			branches = append(branches, fitting("ns", t), fitting("to", t))
		} else {
			named[t.DB] = append(named[t.DB], t.Name)
		}
	}
	for _, database := range slices.Sorted(maps.Keys(named)) {
		branches = append(branches, among("ns", database, named[database]), among("to", database, named[database]))
	}
	return bson.M{"$or": branches}
}

// among selects the events whose field names one of some collections of a database.
// The server looks a name up in the set of $setIsSubset, while with $in or $or it tries each in turn.
func among(field, database string, names []string) bson.M {
	name := bson.A{"$" + field + ".coll"}
	return bson.M{field + ".db": database, "$expr": bson.M{"$setIsSubset": bson.A{name, bson.M{"$literal": names}}}}
}

// fitting selects the events whose field names a collection that fits a glob.
func fitting(field string, glob sources.Table) bson.M {
	return bson.M{field + ".db": nameFilter(glob.DB), field + ".coll": nameFilter(glob.Name)}
}

// lastName sorts after every name, since none is longer than 255 bytes.
var lastName = strings.Repeat(string(unicode.MaxRune), 64)

func nameFilter(pattern string) any {
	prefix, rest, hasStar := strings.Cut(pattern, "*")
	switch {
	case !hasStar:
		return pattern
	case rest == "": // the server tries an expression twice on each event, which takes it half as long again
		return bson.D{{Key: "$gte", Value: prefix}, {Key: "$lt", Value: prefix + lastName}}
	default:
		return bson.Regex{Pattern: "^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$"}
	}
}

// heads returns the fields of a document in which a path may start: its first
// name, and each run of names as one with dots in it.
func heads(field string) (names []string) {
	for i, c := range field + "." {
		if c == '.' {
			names = append(names, field[:i])
		}
	}
	return names
}

// needsExpression reports whether $project would take a name for a path or an operator.
func needsExpression(name string) bool { return strings.ContainsAny(name, ".$") }

// pipeline always projects: with two whole images, an event can outgrow what
// the server is able to send.
func (s scope) pipeline(images bool) mongo.Pipeline {
	keep := bson.M{"operationType": 1, "ns": 1, "to": 1, "documentKey": 1, "wallTime": 1}
	for _, image := range []string{"fullDocument", "fullDocumentBeforeChange"} {
		switch {
		case !images:
		case slices.ContainsFunc(s.paths, needsExpression):
			wanted := bson.M{"$in": bson.A{"$$this.k", bson.M{"$literal": s.paths}}}
			keep[image] = bson.M{"$arrayToObject": bson.M{"$filter": bson.M{"input": bson.M{"$objectToArray": "$" + image}, "cond": wanted}}}
		default:
			for _, path := range s.paths {
				keep[image+"."+path] = 1
			}
		}
	}
	if s.changed {
		keep["changed"] = bson.M{"$concatArrays": bson.A{
			bson.M{"$map": bson.M{"input": bson.M{"$objectToArray": "$updateDescription.updatedFields"}, "in": "$$this.k"}},
			"$updateDescription.removedFields",
			bson.M{"$ifNull": bson.A{"$updateDescription.truncatedArrays.field", bson.A{}}},
		}}
	}
	project := bson.D{{Key: "$project", Value: keep}}
	if s.collection != "" {
		return mongo.Pipeline{project}
	}
	return mongo.Pipeline{{{Key: "$match", Value: s.filter()}}, project}
}
