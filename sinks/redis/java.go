package redis

import (
	"encoding/binary"
	"strings"
	"unicode/utf16"
)

// javaHeader starts a serialised java.lang.String. Two bytes of length follow,
// then each UTF-16 unit in modified UTF-8.
const javaHeader = "\xac\xed\x00\x05\x74"

// encode returns the bytes under which key is stored.
func (s *Sink) encode(key string) string {
	if !s.opts.JavaKeys {
		return key
	}
	return toJava(key)
}

func (s *Sink) encodeField(field string) string {
	if !s.opts.JavaFields {
		return field
	}
	return toJava(field)
}

func (s *Sink) decodeField(stored string) (string, bool) {
	if !s.opts.JavaFields {
		return stored, true
	}
	return fromJava(stored)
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

func toJava(text string) string {
	body := javaText(text)
	return string(binary.BigEndian.AppendUint16([]byte(javaHeader), uint16(len(body)))) + body
}

func javaText(text string) string {
	var b []byte
	for _, u := range utf16.Encode([]rune(text)) {
		switch {
		case u != 0 && u < 0x80:
			b = append(b, byte(u))
		case u < 0x800:
			b = append(b, 0xc0|byte(u>>6), 0x80|byte(u&0x3f))
		default:
			b = append(b, 0xe0|byte(u>>12), 0x80|byte(u>>6&0x3f), 0x80|byte(u&0x3f))
		}
	}
	return string(b)
}

// decode reverses encode, and reports whether stored is a key of this encoding.
func (s *Sink) decode(stored string) (string, bool) {
	if !s.opts.JavaKeys {
		return stored, true
	}
	return fromJava(stored)
}

func fromJava(stored string) (string, bool) {
	rest, ok := strings.CutPrefix(stored, javaHeader)
	if !ok || len(rest) < 2 {
		return "", false
	}
	var units []uint16
	for _, c := range []byte(rest[2:]) {
		switch {
		case c < 0x80:
			units = append(units, uint16(c))
		case c >= 0xe0:
			units = append(units, uint16(c&0x0f))
		case c >= 0xc0:
			units = append(units, uint16(c&0x1f))
		case len(units) > 0:
			units[len(units)-1] = units[len(units)-1]<<6 | uint16(c&0x3f)
		}
	}
	key := string(utf16.Decode(units))
	return key, toJava(key) == stored
}
