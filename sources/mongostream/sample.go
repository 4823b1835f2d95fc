package mongostream

import (
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const sampledDocuments, sampledDepth = 20, 3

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
