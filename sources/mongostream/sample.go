package mongostream

import (
	"context"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/invalidator/invalidator/sources"
)

const sampledDocuments, sampledDepth = 20, 3

// SamplePaths implements sources.PathFinder. It leaves out the paths that only one document
// has, whose names may be data.
func (s *Source) SamplePaths(ctx context.Context, t sources.Table) ([]string, error) {
	cursor, err := s.client().Database(t.DB).Collection(t.Name).Find(ctx, bson.D{}, options.Find().SetLimit(sampledDocuments))
	if err != nil {
		return nil, s.named(err)
	}
	defer func() { _ = cursor.Close(ctx) }() // the server reaps what is left
	counts := map[string]int{}
	for cursor.Next(ctx) {
		countPaths(cursor.Current, "", counts)
	}
	maps.DeleteFunc(counts, func(_ string, n int) bool { return n < 2 })
	return slices.Sorted(maps.Keys(counts)), s.named(cursor.Err())
}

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
