package mongostream

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/invalidator/invalidator/sources"
)

// A scope is what the server is asked to send.
type scope struct {
	// database is the one that is watched, or empty for the whole cluster,
	// which takes wider rights.
	database string
	filter   bson.D
	// fingerprint changes with database and filter.
	fingerprint string
	// paths are the top-level fields to keep of each image, or none if _id is enough.
	paths   []string
	changed bool
}

func newScope(watches sources.Watches) scope {
	var s scope
	var tables []sources.Table
	for i, w := range watches {
		if i == 0 {
			s.database = w.Table.DB
		}
		if w.Table.DB != s.database || strings.Contains(w.Table.DB, "*") {
			s.database = ""
		}
		tables = append(tables, w.Table)
		s.changed = s.changed || w.Changed
		for _, f := range w.Fields {
			if !inID(f) {
				s.paths = append(s.paths, heads(f)...)
			}
		}
	}
	s.paths = slices.Compact(slices.Sorted(slices.Values(s.paths)))
	slices.SortFunc(tables, func(a, b sources.Table) int { return strings.Compare(a.String(), b.String()) })
	tables = slices.Compact(tables)

	// A rename onto a watched name, which is also what $out does, names it only in "to".
	events := bson.A{bson.M{"operationType": "invalidate"}}
	for _, t := range tables {
		events = append(events, matching("ns", t), matching("to", t))
	}
	s.filter = bson.D{{Key: "$or", Value: events}}
	s.fingerprint = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, tables)))
	return s
}

func inID(field string) bool { return field == "_id" || strings.HasPrefix(field, "_id.") }

// matching selects the events whose field names a table that fits t.
func matching(field string, t sources.Table) bson.D {
	if !strings.Contains(t.String(), "*") { // one comparison costs the server less than two
		return bson.D{{Key: field, Value: bson.D{{Key: "db", Value: t.DB}, {Key: "coll", Value: t.Name}}}}
	}
	return bson.D{{Key: field + ".db", Value: nameFilter(t.DB)}, {Key: field + ".coll", Value: nameFilter(t.Name)}}
}

// lastName sorts after every name, since none is longer than 255 bytes.
var lastName = strings.Repeat(string(unicode.MaxRune), 64)

func nameFilter(pattern string) any {
	prefix, rest, isGlob := strings.Cut(pattern, "*")
	switch {
	case !isGlob:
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
	return mongo.Pipeline{{{Key: "$match", Value: s.filter}}, {{Key: "$project", Value: keep}}}
}
