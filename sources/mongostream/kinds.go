package mongostream

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/sources"
)

// A purge needs to know what a key's fields can hold. For _id, its index tells.
// A validator tells only of the documents that were written under it.

var declaredKinds = map[string]sources.Kind{"int": sources.Integer, "long": sources.Integer, "objectId": sources.ObjectID}

// declaredFields returns the top-level fields that a collection's options give one type.
func declaredFields(collection bson.Raw) (fields []sources.Column) {
	level, _ := collection.Lookup("validationLevel").StringValueOK()
	action, _ := collection.Lookup("validationAction").StringValueOK()
	properties, ok := collection.Lookup("validator", "$jsonSchema", "properties").DocumentOK()
	if !ok || level == "off" || action == "warn" {
		return nil
	}
	elements, _ := properties.Elements()
	for _, e := range elements {
		property, _ := e.Value().DocumentOK()
		name, _ := property.Lookup("bsonType").StringValueOK()
		if kind, ok := declaredKinds[name]; ok && e.Key() != "_id" {
			fields = append(fields, sources.Column{Name: e.Key(), Kind: kind, Usual: true})
		}
	}
	return fields
}

// noteID tells of each kind of _id the first time that a collection's changes show it.
func (s *session) noteID(c *collection, change sources.Change) {
	row := change.After
	if row == nil {
		row = change.Before
	}
	if c.id < 0 || slices.Contains(c.idKinds, row[c.id].Kind) {
		return
	}
	c.idKinds = append(c.idKinds, row[c.id].Kind)
	s.batch.Seen = append(s.batch.Seen, sources.TableInfo{Table: c.table, Fields: []sources.Column{{Name: "_id", Kind: row[c.id].Kind}}})
}
