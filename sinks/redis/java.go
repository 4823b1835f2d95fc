package redis

import "github.com/invalidator/invalidator/internal/javatext"

// encode returns the bytes under which key is stored.
func (s *Sink) encode(key string) string {
	if !s.opts.JavaKeys {
		return key
	}
	return javatext.Serialise(key)
}

func (s *Sink) encodeField(field string) string {
	if !s.opts.JavaFields {
		return field
	}
	return javatext.Serialise(field)
}

func (s *Sink) decodeField(stored string) (string, bool) {
	if !s.opts.JavaFields {
		return stored, true
	}
	return javatext.Parse(stored)
}

// decodeFields returns a hash under the names that rules use.
func (s *Sink) decodeFields(stored map[string]string) map[string]string {
	if !s.opts.JavaFields {
		return stored
	}
	fields := make(map[string]string, len(stored))
	for name, value := range stored {
		if text, ok := s.decodeField(name); ok {
			fields[text] = value
		}
	}
	return fields
}

// decode reverses encode, and reports whether stored is a key of this encoding.
func (s *Sink) decode(stored string) (string, bool) {
	if !s.opts.JavaKeys {
		return stored, true
	}
	return javatext.Parse(stored)
}
