package envelope

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/bsonvalue"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// documentChange reads Debezium's event from MongoDB, whose documents are strings of Extended JSON.
func (d *Decoder) documentChange(t *table, e *debeziumEvent, key string) sources.Change {
	if !t.described {
		d.describe(t, "", []string{"_id"}, nil)
	}
	before := t.used(e.before.Str)
	after := t.used(e.after.Str)
	id := slices.DeleteFunc([]bson.Raw{before, after}, func(doc bson.Raw) bool { return doc == nil })
	if given := parseKey(key).Get("id"); len(id) == 0 && given.Exists() { // of a delete, that is all there is
		id = append(id, t.used(`{"_id":`+scalar(given)+`}`))
	}
	c := sources.Change{Table: t.Table}
	if e.op == "u" || e.op == "d" {
		c.Before = d.documentRow(t, before, id)
	}
	if e.op != "d" {
		c.After = d.documentRow(t, after, id)
	}
	if e.op == "u" && after == nil && e.update.IsObject() { // as when the document had gone before Debezium looked it up
		keepUntouched(t, c, updatedPaths(e.update))
	}
	if t.Changed && e.op == "u" && e.update.IsObject() {
		c.Changed = updatedPaths(e.update)
	}
	return c
}

// keepUntouched gives the new row the old values of the fields that an update has left alone.
func keepUntouched(t *table, c sources.Change, updated []string) {
	for i, path := range t.paths {
		touches := func(changed string) bool { return changed == path[0] || strings.HasPrefix(changed, path[0]+".") }
		if updated != nil && !slices.ContainsFunc(updated, touches) {
			c.After[i] = c.Before[i]
		}
	}
}

// used returns the parts of a document that fields use, or nil if it cannot be read.
func (t *table) used(extended string) (doc bson.Raw) {
	if validate(extended) != nil {
		return nil
	}
	var parts []string
	gjson.Parse(extended).ForEach(func(name, value gjson.Result) bool {
		if slices.ContainsFunc(t.Fields, func(field string) bool { return field == name.Str || strings.HasPrefix(field, name.Str+".") }) {
			parts = append(parts, name.Raw+":"+value.Raw)
		}
		return true
	})
	if bson.UnmarshalExtJSON([]byte("{"+strings.Join(parts, ",")+"}"), false, &doc) != nil {
		return nil
	}
	return doc
}

// documentRow takes _id from the first of id, and the other fields from doc.
func (d *Decoder) documentRow(t *table, doc bson.Raw, id []bson.Raw) []sources.Value {
	row := d.rows.Row(len(t.paths))
	for i, path := range t.paths {
		from := doc
		if path[0] == "_id" && len(id) > 0 {
			from = id[0]
		}
		row[i] = sqlvalue.Unknown("the record has no image of the document; set capture.mode to change_streams_update_full_with_pre_image, and capture.mode.full.update.type to post_image")
		if from != nil {
			row[i] = bsonvalue.At(bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: from}, path, d.opts.Location, &d.strings)
		}
	}
	return row
}

// updatedPaths returns nil if they cannot be told.
func updatedPaths(description gjson.Result) []string {
	updated := description.Get("updatedFields").Str
	if updated != "" && validate(updated) != nil {
		return nil
	}
	return slices.Concat(namesIn(gjson.Parse(updated)), texts(description.Get("removedFields")), texts(description.Get("truncatedArrays.#.field")))
}
