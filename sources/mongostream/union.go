package mongostream

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/invalidator/invalidator/sources"
)

// setField tells which set of arguments found a document.
const setField = "invalidator set"

// QueryEach implements sources.Reader. Each set has a pipeline of its own in one
// union, so that the server says which documents it matches.
func (s *Source) QueryEach(ctx context.Context, q sources.Query, sets [][]sources.Value, visit func(int, []sources.Value) error) error {
	if len(sets) == 0 {
		return nil
	}
	if len(sets) > sources.MaxUnited {
		return errors.ErrUnsupported
	}
	paths, err := s.pathsOf(ctx, q)
	if err != nil {
		return err
	}
	var union []bson.M
	for i, set := range sets {
		filter, err := equalling(paths, set, itself)
		if err != nil {
			return err
		}
		if len(sets) == 1 {
			return s.find(ctx, q, filter, eachOf(func(row []sources.Value) error { return visit(0, row) }))
		}
		pipeline := []bson.M{{"$match": filter}}
		if keep := projection(q.Fields); keep != nil {
			pipeline = append(pipeline, bson.M{"$project": keep})
		}
		pipeline = append(pipeline, bson.M{"$addFields": bson.M{setField: bson.M{"$literal": i}}})
		if i > 0 {
			pipeline = []bson.M{{"$unionWith": bson.M{"coll": q.Table.Name, "pipeline": pipeline}}}
		}
		union = append(union, pipeline...)
	}
	if q.Limit > 0 {
		union = append(union, bson.M{"$limit": q.Limit})
	}
	cursor, err := s.client().Database(q.Table.DB).Collection(q.Table.Name).Aggregate(ctx, union, options.Aggregate().SetBatchSize(pageSize))
	if err != nil {
		return s.named(err)
	}
	fields := len(q.Fields)
	return s.readAll(ctx, cursor, append(slices.Clip(q.Fields), setField), eachOf(func(row []sources.Value) error {
		set, _ := strconv.Atoi(row[fields].Text) // it is one of those above
		return visit(set, row[:fields])
	}))
}

// Describe implements sources.Reader.
func (s *Source) Describe(ctx context.Context, q sources.Query, _ []sources.Value) ([]sources.Column, error) {
	database := s.client().Database(q.Table.DB)
	specs, err := database.ListCollectionSpecifications(ctx, bson.M{"name": q.Table.Name})
	if err != nil || len(specs) == 0 {
		return nil, s.named(err)
	}
	kinds, err := s.idKinds(ctx, database.Collection(q.Table.Name))
	return append(kinds, declaredFields(specs[0].Options)...), s.named(err)
}

// transientCodes are those of a host that is away, stopping or no longer primary; of a
// time limit, a lock or a kill; and of a cursor or a shard's routing that is out of date.
var transientCodes = []int{6, 7, 24, 43, 46, 50, 63, 89, 91, 112, 133, 134, 150, 175, 189, 237, 262, 9001, 10107, 11600, 11601, 11602, 13388, 13435, 13436}

// Transient implements sources.Reader.
func (*Source) Transient(err error) bool {
	if e, ok := errors.AsType[mongo.ServerError](err); ok && !mongo.IsNetworkError(err) {
		return slices.ContainsFunc(transientCodes, e.HasErrorCode)
	}
	return !errors.Is(err, errNoBSON)
}
