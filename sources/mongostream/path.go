package mongostream

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// A path in a rule also reads names with dots in them, and arrays within arrays. The server's own paths do neither, and
// an expression that does can use no index. So a query gets such an expression only if its collection is seen to need one.

const (
	// The first look at a collection takes up to firstLook. Later ones are at its newestDocuments, and
	// each is followed by a rest of restFactor times as long as it took.
	firstLook       = 2 * time.Second
	newestDocuments = 1000
	restFactor      = 50
	// maxNesting is how many arrays within each other an expression opens.
	maxNesting = 16
)

// A matchPath is one by which a query finds documents.
type matchPath struct {
	name string
	// irregular says that some document has a value there which the server's own path does not reach.
	irregular bool
}

// among returns the filter for documents that have one of some values at the path.
func (p matchPath) among(values bson.A) bson.D {
	plain := bson.D{{Key: p.name, Value: bson.M{"$in": values}}}
	if !p.irregular {
		return plain
	}
	shared := bson.M{"$setIntersection": bson.A{valuesAt(p.name, true, maxNesting), bson.M{"$literal": values}}}
	return bson.D{{Key: "$or", Value: bson.A{plain, bson.M{"$expr": bson.M{"$gt": bson.A{bson.M{"$size": shared}, 0}}}}}}
}

// A layout is what has been seen of one path in one collection.
type layout struct {
	mu                sync.Mutex
	looked, irregular bool
	restsUntil        time.Time
}

// isIrregular looks at the collection again, if that is due.
func (l *layout) isIrregular(ctx context.Context, collection *mongo.Collection, path string) (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.irregular || time.Now().Before(l.restsUntil) {
		return l.irregular, nil
	}
	pipeline := []bson.M{{"$match": irregularAt(path)}, {"$limit": 1}, {"$project": bson.M{"_id": 1}}}
	if l.looked {
		pipeline = slices.Insert(pipeline, 0, bson.M{"$limit": newestDocuments})
	}
	limited, cancel := context.WithTimeout(ctx, firstLook)
	defer cancel()
	started := time.Now()
	var found []bson.Raw
	cursor, err := collection.Aggregate(limited, pipeline, options.Aggregate().SetHint(bson.M{"$natural": -1}))
	if err == nil {
		err = cursor.All(limited, &found)
	}
	if outOfTime := mongo.IsTimeout(err) && ctx.Err() == nil; err != nil && !outOfTime {
		return false, err
	}
	if l.looked {
		l.restsUntil = time.Now().Add(restFactor * time.Since(started))
	}
	l.looked = true
	l.irregular = len(found) > 0
	return l.irregular, nil
}

// irregularAt returns the filter for documents that have an array within an array on a path, or a name with a dot that is part of it.
func irregularAt(path string) bson.M {
	names := strings.Split(path, ".")
	var either bson.A
	for end := 1; end <= len(names); end++ {
		either = append(either, bson.M{strings.Join(names[:end], "."): bson.M{"$elemMatch": bson.M{"$type": "array"}}})
	}
	if len(names) > 1 {
		counts := bson.A{bson.M{"$size": valuesAt(path, true, 1)}, bson.M{"$size": valuesAt(path, false, 1)}}
		either = append(either, bson.M{"$expr": bson.M{"$gt": counts}})
	}
	return bson.M{"$or": either}
}

// valuesAt returns an expression for the list of values that a path reaches, without nulls. It opens arrays to some depth,
// and with dots it also tries several names as one. The variable at0 holds the document, at1 what the first name reaches, and so on.
func valuesAt(path string, dots bool, depth int) bson.M {
	names := strings.Split(path, ".")
	values := bson.M{"$filter": bson.M{"input": fmt.Sprint("$$at", len(names)), "cond": bson.M{"$ne": bson.A{"$$this", nil}}}}
	for end := len(names); end > 0; end-- {
		var reached bson.A
		for start := range end {
			if dots || start == end-1 {
				reached = append(reached, fieldOfEach(fmt.Sprint("$$at", start), strings.Join(names[start:end], ".")))
			}
		}
		values = bson.M{"$let": bson.M{"vars": bson.M{fmt.Sprint("at", end): flattened(bson.M{"$concatArrays": reached}, depth)}, "in": values}}
	}
	return bson.M{"$let": bson.M{"vars": bson.M{"at0": bson.A{"$$ROOT"}}, "in": values}}
}

// fieldOfEach returns an expression for one field of each document in a list.
func fieldOfEach(list, name string) bson.M {
	documents := bson.M{"$filter": bson.M{"input": list, "cond": bson.M{"$eq": bson.A{bson.M{"$type": "$$this"}, "object"}}}}
	return bson.M{"$map": bson.M{"input": documents, "in": bson.M{"$getField": bson.M{"field": bson.M{"$literal": name}, "input": "$$this"}}}}
}

// flattened returns an expression for a list with the elements of its arrays in their places, to some depth.
func flattened(list bson.M, depth int) bson.M {
	elements := bson.M{"$cond": bson.A{bson.M{"$isArray": "$$this"}, "$$this", bson.A{"$$this"}}}
	once := bson.M{"$reduce": bson.M{"input": "$$value", "initialValue": bson.A{}, "in": bson.M{"$concatArrays": bson.A{"$$value", elements}}}}
	return bson.M{"$reduce": bson.M{"input": bson.M{"$range": bson.A{0, depth}}, "initialValue": list, "in": once}}
}
