// Package serial looks for text in a cached value, whatever has serialised it.
package serial

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/binary"
	"encoding/json"
	"html"
	"io"
	"maps"
	"regexp"
	"slices"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"

	"github.com/invalidator/invalidator/internal/javatext"
)

const (
	// maxHeader is how far into a value a framework may begin its compressed part.
	maxHeader = 64
	// maxInflated bounds what one value may grow to.
	maxInflated = 16 << 20
)

// A Value is the bytes of one, in each form in which they may hold text.
type Value struct {
	forms [][]byte
	// Opaque says that it is encrypted, or compressed in a way that is not known.
	Opaque bool
	// Textual says that it spells even its numbers out.
	Textual bool
}

var escapes = regexp.MustCompile(`(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+`)

// Open undoes compression, and the escapes of JSON and HTML.
func Open(stored []byte) Value {
	data := inflate(stored)
	v := Value{
		forms:   [][]byte{data},
		Opaque:  len(data) > maxInflated || noise(data),
		Textual: utf8.Valid(data) && !bytes.ContainsRune(data, 0),
	}
	for range 2 { // JSON is often put in JSON
		data = escapes.ReplaceAllFunc(data, func(run []byte) []byte {
			var text string
			_ = json.Unmarshal(slices.Concat([]byte(`"`), run, []byte(`"`)), &text) // the pattern admits only what is valid
			return []byte(text)
		})
		v.forms = append(v.forms, data)
	}
	v.forms = slices.CompactFunc(append(v.forms, []byte(html.UnescapeString(string(data)))), bytes.Equal)
	return v
}

// Flatten returns a string as it is, and the values of a hash's fields one after the other.
func Flatten(value []byte, fields map[string]string) []byte {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		value = append(append(value, inflate([]byte(fields[name]))...), '\n')
	}
	return value
}

func inflate(data []byte) []byte {
	for at := range min(len(data), maxHeader) {
		if plain, err := inflateAt(data[at:]); err == nil && len(plain) > 0 {
			return plain
		}
	}
	return data
}

// inflateAt undoes gzip, zstd or zlib, if data starts as one of them does. Otherwise it returns nil.
func inflateAt(data []byte) (plain []byte, err error) {
	var r io.ReadCloser
	switch {
	case bytes.HasPrefix(data, []byte("\x1f\x8b")):
		var z *gzip.Reader
		z, err = gzip.NewReader(bytes.NewReader(data))
		if err == nil {
			z.Multistream(false)
		}
		r = z
	case bytes.HasPrefix(data, []byte("\x28\xb5\x2f\xfd")):
		var z *zstd.Decoder
		z, err = zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(4*maxInflated))
		if err == nil {
			r = z.IOReadCloser()
		}
	case data[0] == 0x78:
		r, err = zlib.NewReader(bytes.NewReader(data))
	}
	if r == nil || err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(io.LimitReader(r, maxInflated+1))
}

// noise reports whether data is like random bytes, of which about 43% are no UTF-8. The
// markers of pickle and MessagePack stay below a third.
func noise(data []byte) bool {
	invalid := 0
	for _, r := range string(data) {
		if r == utf8.RuneError {
			invalid++
		}
	}
	return len(data) >= 24 && 3*invalid > len(data)
}

// Holds reports whether text is in v: as UTF-8, as UTF-16, or as Java serialises it.
func (v Value) Holds(text string) bool {
	for _, form := range v.forms {
		if bytes.Contains(form, []byte(text)) {
			return true
		}
	}
	var littleEndian, bigEndian []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		littleEndian = binary.LittleEndian.AppendUint16(littleEndian, unit)
		bigEndian = binary.BigEndian.AppendUint16(bigEndian, unit)
	}
	raw := v.forms[0]
	return bytes.Contains(raw, littleEndian) || bytes.Contains(raw, bigEndian) || bytes.Contains(raw, []byte(javatext.Bytes(text)))
}

// Plainest returns v with all that was escaped spelt out.
func (v Value) Plainest() []byte { return v.forms[len(v.forms)-1] }

// Spelt returns v with even its numbers spelt out, if that can be done.
func (v Value) Spelt() (text []byte, ok bool) {
	if v.Textual {
		return v.Plainest(), true
	}
	lines, ok := unpickled(v.forms[0])
	return Open(lines).Plainest(), ok
}

// HoldsNumber reports whether v has the digits with none beside them.
func (v Value) HoldsNumber(digits string) bool {
	for run := range bytes.FieldsFuncSeq(v.forms[0], func(r rune) bool { return !unicode.IsDigit(r) && r != '-' }) {
		if string(run) == digits {
			return true
		}
	}
	return false
}
