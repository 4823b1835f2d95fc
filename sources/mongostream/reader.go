package mongostream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/arena"
	"github.com/invalidator/invalidator/sources/internal/bsonvalue"
)

// Query implements sources.Reader.
func (s *Source) Query(ctx context.Context, q sources.Query, sets [][]sources.Value, visit func([]sources.Value) error) error {
	if len(q.Match) > 0 && len(sets) == 0 {
		return nil
	}
	paths, err := s.pathsOf(ctx, q)
	if err != nil {
		return err
	}
	filter, err := equallingAny(paths, sets)
	if err != nil {
		return err
	}
	return s.find(ctx, q, filter, eachOf(visit))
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
func (s *Source) Estimate(ctx context.Context, t sources.Table) (int64, error) {
	n, err := s.client().Database(t.DB).Collection(t.Name).EstimatedDocumentCount(ctx)
	return n, s.named(err)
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
func (s *Source) Sweep(ctx context.Context, t sources.Table, fields []string, page func([][]sources.Value) error) error {
	return s.find(ctx, sources.Query{Table: t, Fields: fields}, bson.D{}, page)
}

func (s *Source) find(ctx context.Context, q sources.Query, filter bson.D, page func([][]sources.Value) error) error {
	opts := options.Find().SetLimit(int64(q.Limit)).SetBatchSize(pageSize)
	if keep := projection(q.Fields); keep != nil {
		opts.SetProjection(keep)
	}
	cursor, err := s.client().Database(q.Table.DB).Collection(q.Table.Name).Find(ctx, filter, opts)
	if err != nil {
		return s.named(err)
	}
	return s.readAll(ctx, cursor, q.Fields, page)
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
func (s *Source) readAll(ctx context.Context, cursor *mongo.Cursor, fields []string, page func([][]sources.Value) error) error {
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
			row[i] = bsonvalue.At(doc, path, s.opts.Location, &text)
		}
		rows = append(rows, row)
		if cursor.RemainingBatchLength() == 0 {
			if err := page(slices.Clip(rows)); err != nil {
				return err
			}
			rows = nil
		}
	}
	return s.named(cursor.Err())
}
