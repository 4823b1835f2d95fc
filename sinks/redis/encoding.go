package redis

import (
	"strings"

	"github.com/invalidator/invalidator/internal/javatext"
	"github.com/invalidator/invalidator/sinks"
)

// An encoding says which names the application stores as serialised Java strings. The others it stores as they are.
type encoding struct{ javaKeys, javaFields bool }

// encode returns the bytes under which key is stored.
func (e encoding) encode(key string) string {
	if !e.javaKeys {
		return key
	}
	return javatext.Serialise(key)
}

func (e encoding) encodeField(field string) string {
	if !e.javaFields {
		return field
	}
	return javatext.Serialise(field)
}

func (e encoding) decodeField(stored string) (string, bool) {
	if !e.javaFields {
		return stored, true
	}
	return javatext.Parse(stored)
}

// decodeFields returns a hash under the names that rules use.
func (e encoding) decodeFields(stored map[string]string) map[string]string {
	if !e.javaFields {
		return stored
	}
	fields := make(map[string]string, len(stored))
	for name, value := range stored {
		if text, ok := e.decodeField(name); ok {
			fields[text] = value
		}
	}
	return fields
}

// decode reverses encode, and reports whether stored is a key of this encoding.
func (e encoding) decode(stored string) (string, bool) {
	if !e.javaKeys {
		return stored, true
	}
	return javatext.Parse(stored)
}

// plain returns the text of a value that may be encoded as keys are.
func (e encoding) plain(stored string) string {
	if text, ok := e.decode(stored); ok {
		return text
	}
	return stored
}

// decodeAll leaves out the keys of other encodings, and the worker's own.
func (e encoding) decodeAll(stored []string) (keys []string) {
	for _, each := range stored {
		if key, ok := e.decode(each); ok && !strings.HasPrefix(each, sinks.OwnPrefix) {
			keys = append(keys, key)
		}
	}
	return keys
}
