package mongostream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/invalidator/invalidator/internal/text/arena"
	"github.com/invalidator/invalidator/internal/text/docpath"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/misuse"
)

// Query implements sources.Reader.
func (s *Source) Query(ctx context.Context, q sources.Query) ([][]sources.Value, error) {
	if err := misuse.CheckQuery(q); err != nil {
		return nil, err
	}
	if q.SQL != "" {
		return nil, errors.New("MongoDB takes no SQL")
	}
	filter := bson.D{}
	for i, field := range q.Match {
		value, err := parameter(q.Args[i])
		if err != nil {
			return nil, fmt.Errorf("the value for %s has no BSON form", field)
		}
		filter = append(filter, bson.E{Key: field, Value: bson.M{"$eq": value}})
	}
	var all [][]sources.Value
	err := s.find(ctx, q, filter, func(rows [][]sources.Value) error {
		all = append(all, rows...)
		return nil
	})
	return all, err
}

// Sweep implements sources.Reader.
func (s *Source) Sweep(ctx context.Context, t sources.Table, fields []string, page func([][]sources.Value) error) error {
	return s.find(ctx, sources.Query{Table: t, Fields: fields}, bson.D{}, page)
}

func (s *Source) find(ctx context.Context, q sources.Query, filter bson.D, page func([][]sources.Value) error) error {
	opts := options.Find().SetLimit(int64(q.Limit)).SetBatchSize(500)
	projection := bson.M{"_id": 1}
	paths := make([][]string, len(q.Fields))
	for i, f := range q.Fields {
		projection[f] = 1
		paths[i] = strings.Split(f, ".")
	}
	if !slices.ContainsFunc(q.Fields, needsExpression) {
		opts.SetProjection(projection)
	}
	cursor, err := s.client.Database(q.Table.DB).Collection(q.Table.Name).Find(ctx, filter, opts)
	if err != nil {
		return s.named(err)
	}
	defer func() { _ = cursor.Close(ctx) }() // the server reaps what is left

	var text arena.Strings
	var rows [][]sources.Value
	for cursor.Next(ctx) {
		doc := node{bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: cursor.Current}, s.opts.Location, &text}
		row := make([]sources.Value, len(paths))
		for i, path := range paths {
			row[i] = docpath.Resolve(doc, path)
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
