package mongostream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/arena"
	"github.com/invalidator/invalidator/sources/internal/bsonvalue"
)

// A reader is the sources.Reader of a deployment.
type reader struct {
	*deployment
	// layouts holds a *layout for each collection and path that a query has matched.
	layouts sync.Map
}

// Query implements sources.Reader.
func (r *reader) Query(ctx context.Context, q sources.Query, sets [][]sources.Value, visit func([]sources.Value) error) error {
	if len(q.Match) > 0 && len(sets) == 0 {
		return nil
	}
	paths, err := r.pathsOf(ctx, q)
	if err != nil {
		return err
	}
	filter, err := equallingAny(paths, sets)
	if err != nil {
		return err
	}
	return r.find(ctx, q, filter, eachOf(visit))
}

// eachOf returns a function that visits the rows of a page.
func eachOf(visit func([]sources.Value) error) func([][]sources.Value) error {
	return func(rows [][]sources.Value) error {
		for _, row := range rows {
			if err := visit(row); err != nil {
				return err
			}
		}
		return nil
	}
}

// Estimate implements sources.Reader.
func (r *reader) Estimate(ctx context.Context, t sources.Table) (int64, error) {
	n, err := r.client().Database(t.DB).Collection(t.Name).EstimatedDocumentCount(ctx)
	return n, r.named(err)
}

// equallingAny returns the filter for fields that equal one of the sets.
func equallingAny(fields []matchPath, sets [][]sources.Value) (bson.D, error) {
	if len(fields) == 0 {
		return bson.D{}, nil
	}
	var choices, values bson.A
	for _, set := range sets {
		filter, err := equalling(fields, set, spellings)
		if err != nil || len(sets) == 1 {
			return filter, err
		}
		forms, _ := spellings(set[0]) // it has just been converted
		choices = append(choices, filter)
		values = append(values, forms...)
	}
	if len(fields) == 1 {
		return fields[0].among(values), nil
	}
	return bson.D{{Key: "$or", Value: choices}}, nil
}

var errNoBSON = errors.New("has no BSON form")

// equalling returns the filter for fields that equal some form of each value.
func equalling(fields []matchPath, values []sources.Value, formsOf func(sources.Value) (bson.A, error)) (bson.D, error) {
	var all []bson.D
	for i, field := range fields {
		forms, err := formsOf(values[i])
		if err != nil {
			return nil, fmt.Errorf("the value for %s %w", field.name, errNoBSON)
		}
		all = append(all, field.among(forms))
	}
	switch len(all) {
	case 0:
		return bson.D{}, nil
	case 1:
		return all[0], nil
	default:
		return bson.D{{Key: "$and", Value: all}}, nil
	}
}

// Sweep implements sources.Reader.
func (r *reader) Sweep(ctx context.Context, t sources.Table, fields []string, page func([][]sources.Value) error) error {
	return r.find(ctx, sources.Query{Table: t, Fields: fields}, bson.D{}, page)
}

func (r *reader) find(ctx context.Context, q sources.Query, filter bson.D, page func([][]sources.Value) error) error {
	opts := options.Find().SetLimit(int64(q.Limit)).SetBatchSize(pageSize)
	if keep := projection(q.Fields); keep != nil {
		opts.SetProjection(keep)
	}
	cursor, err := r.client().Database(q.Table.DB).Collection(q.Table.Name).Find(ctx, filter, opts)
	if err != nil {
		return r.named(err)
	}
	return r.readAll(ctx, cursor, q.Fields, page)
}

const pageSize = 500

// projection returns nil if whole documents must be read.
func projection(fields []string) bson.M {
	if slices.ContainsFunc(fields, needsExpression) {
		return nil
	}
	keep := bson.M{"_id": 1}
	for _, f := range fields {
		keep[f] = 1
	}
	return keep
}

// readAll gives page the fields of each document, and closes the cursor.
func (r *reader) readAll(ctx context.Context, cursor *mongo.Cursor, fields []string, page func([][]sources.Value) error) error {
	paths := make([][]string, len(fields))
	for i, f := range fields {
		paths[i] = strings.Split(f, ".")
	}
	defer func() { _ = cursor.Close(ctx) }() // the server reaps what is left

	var text arena.Strings
	var rows [][]sources.Value
	for cursor.Next(ctx) {
		doc := bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: cursor.Current}
		row := make([]sources.Value, len(paths))
		for i, path := range paths {
			row[i] = bsonvalue.At(doc, path, r.opts.Location, &text)
		}
		rows = append(rows, row)
		if cursor.RemainingBatchLength() == 0 {
			if err := page(slices.Clip(rows)); err != nil {
				return err
			}
			rows = nil
		}
	}
	return r.named(cursor.Err())
}

// pathsOf returns those that a query matches.
func (r *reader) pathsOf(ctx context.Context, q sources.Query) ([]matchPath, error) {
	paths := make([]matchPath, len(q.Match))
	for i, name := range q.Match {
		paths[i].name = name
		if name == "_id" { // which is never an array
			continue
		}
		known, _ := r.layouts.LoadOrStore([3]string{q.Table.DB, q.Table.Name, name}, &layout{})
		var err error
		paths[i].irregular, err = known.(*layout).isIrregular(ctx, r.client().Database(q.Table.DB).Collection(q.Table.Name), name)
		if err != nil {
			return nil, r.named(err)
		}
	}
	return paths, nil
}

// setField tells which set of arguments found a document.
const setField = "invalidator set"

// QueryEach implements sources.Reader. Each set has a pipeline of its own in one
// union, so that the server says which documents it matches.
func (r *reader) QueryEach(ctx context.Context, q sources.Query, sets [][]sources.Value, visit func(int, []sources.Value) error) error {
	if len(sets) == 0 {
		return nil
	}
	if len(sets) > sources.MaxUnited {
		return errors.ErrUnsupported
	}
	paths, err := r.pathsOf(ctx, q)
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
			return r.find(ctx, q, filter, eachOf(func(row []sources.Value) error { return visit(0, row) }))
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
	cursor, err := r.client().Database(q.Table.DB).Collection(q.Table.Name).Aggregate(ctx, union, options.Aggregate().SetBatchSize(pageSize))
	if err != nil {
		return r.named(err)
	}
	fields := len(q.Fields)
	return r.readAll(ctx, cursor, append(slices.Clip(q.Fields), setField), eachOf(func(row []sources.Value) error {
		set, _ := strconv.Atoi(row[fields].Text) // it is one of those above
		return visit(set, row[:fields])
	}))
}

// Describe implements sources.Reader.
func (r *reader) Describe(ctx context.Context, q sources.Query, _ []sources.Value) ([]sources.Column, error) {
	database := r.client().Database(q.Table.DB)
	specs, err := database.ListCollectionSpecifications(ctx, bson.M{"name": q.Table.Name})
	if err != nil || len(specs) == 0 {
		return nil, r.named(err)
	}
	kinds, err := catalog{r.deployment}.idKinds(ctx, database.Collection(q.Table.Name))
	return append(kinds, declaredFields(specs[0].Options)...), r.named(err)
}

// transientCodes are those of a host that is away, stopping or no longer primary; of a
// time limit, a lock or a kill; and of a cursor or a shard's routing that is out of date.
var transientCodes = []int{6, 7, 24, 43, 46, 50, 63, 89, 91, 112, 133, 134, 150, 175, 189, 237, 262, 9001, 10107, 11600, 11601, 11602, 13388, 13435, 13436}

// Transient implements sources.Reader.
func (*reader) Transient(err error) bool {
	if e, ok := errors.AsType[mongo.ServerError](err); ok && !mongo.IsNetworkError(err) {
		return slices.ContainsFunc(transientCodes, e.HasErrorCode)
	}
	return !errors.Is(err, errNoBSON)
}
