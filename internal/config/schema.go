package config

import (
	"encoding/json"
	"reflect"
)

type object = map[string]any

// Schema returns a JSON Schema of the configuration, for editors.
func Schema() ([]byte, error) {
	schema := schemaOf(reflect.TypeFor[Config](), setting{})
	schema["$schema"] = "http://json-schema.org/draft-07/schema#"
	schema["title"] = "invalidator configuration"
	text, err := json.MarshalIndent(schema, "", "  ")
	return append(text, '\n'), err
}

func anyOf(choices ...object) object { return object{"anyOf": choices} }

// schemaOf returns the schema for the values of a type, with the short forms that the decoder takes.
func schemaOf(t reflect.Type, s setting) object {
	scalar := object{"type": []string{"string", "number", "boolean"}}
	fromEnvironment := object{"type": "string", "pattern": `\$\{`}
	switch t {
	case nodeType:
		return object{}
	case varType:
		bounds := object{"from": scalar, "to": scalar}
		return anyOf(scalar, object{"type": "array", "items": scalar},
			object{"type": "object", "properties": bounds, "required": []string{"from", "to"}, "additionalProperties": false},
			object{"type": "object", "properties": object{"cached": scalar}, "required": []string{"cached"}, "additionalProperties": false})
	case onGapType:
		word := schemaOf(t.Elem(), s)
		return anyOf(word, object{"type": "object", "propertyNames": object{"enum": onGapNames()}, "additionalProperties": word})
	case bytesType:
		return anyOf(object{"type": "string", "pattern": `^[0-9.]+ ?[A-Za-z]*$`}, object{"type": "integer"}, fromEnvironment)
	case durationType:
		return anyOf(object{"type": "string", "pattern": `^([0-9.]+(ns|us|ms|s|m|h))+$`}, object{"const": 0}, fromEnvironment)
	}
	switch t.Kind() {
	case reflect.Pointer:
		return schemaOf(t.Elem(), s)
	case reflect.Struct:
		return structSchema(t)
	case reflect.Slice:
		item := schemaOf(t.Elem(), s)
		if t.Elem().Kind() == reflect.Pointer || t.Elem() == reflect.TypeFor[Key]() {
			return object{"type": "array", "items": item}
		}
		return anyOf(object{"type": "array", "items": item}, item)
	case reflect.Map:
		return object{"type": "object", "additionalProperties": schemaOf(t.Elem(), s)}
	case reflect.Int:
		return anyOf(object{"type": "integer", "minimum": 0}, fromEnvironment)
	case reflect.Bool:
		return anyOf(object{"type": "boolean"}, fromEnvironment)
	}
	if len(s.enum) > 0 {
		return anyOf(object{"enum": s.enum}, fromEnvironment)
	}
	return scalar
}

func structSchema(t reflect.Type) object {
	properties := object{}
	required := []string{}
	settings := settingsOf(t)
	for _, s := range settings {
		property := schemaOf(s.Type, s)
		property["description"] = s.doc
		if s.fallback != "" {
			property["default"] = s.fallback
		}
		properties[s.name] = property
		if s.required && s.only == "" {
			required = append(required, s.name)
		}
	}
	schema := object{
		"type": "object", "properties": properties, "required": required,
		"patternProperties": object{"^x-": object{}}, "additionalProperties": false,
	}
	if settings[0].short {
		return anyOf(object{"type": "string"}, schema)
	}
	return schema
}
