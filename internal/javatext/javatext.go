// Package javatext writes and reads text as Java serialises it. That is UTF-8 for each
// unit of UTF-16 by itself, except that the zero character takes two bytes.
package javatext

import (
	"encoding/binary"
	"strings"
	"unicode/utf16"
)

// Header starts a serialised java.lang.String. Two bytes of length follow, and then its Bytes.
const Header = "\xac\xed\x00\x05\x74"

// Bytes returns text in Java's modified UTF-8.
func Bytes(text string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		switch {
		case unit != 0 && unit < 0x80:
			b = append(b, byte(unit))
		case unit < 0x800:
			b = append(b, 0xc0|byte(unit>>6), 0x80|byte(unit&0x3f))
		default:
			b = append(b, 0xe0|byte(unit>>12), 0x80|byte(unit>>6&0x3f), 0x80|byte(unit&0x3f))
		}
	}
	return string(b)
}

// Serialise returns text as a whole serialised String.
func Serialise(text string) string {
	body := Bytes(text)
	head := binary.BigEndian.AppendUint16([]byte(Header), uint16(len(body)))
	return string(head) + body
}

// Parse reverses Serialise, and reports whether that could have given stored.
func Parse(stored string) (text string, ok bool) {
	const lengthBytes = 2
	rest, ok := strings.CutPrefix(stored, Header)
	if !ok || len(rest) < lengthBytes {
		return "", false
	}
	var units []uint16
	for _, c := range []byte(rest[lengthBytes:]) {
		switch {
		case c < 0x80:
			units = append(units, uint16(c))
		case c >= 0xe0:
			units = append(units, uint16(c&0x0f))
		case c >= 0xc0:
			units = append(units, uint16(c&0x1f))
		case len(units) > 0: // the last unit goes on
			last := &units[len(units)-1]
			*last = *last<<6 | uint16(c&0x3f)
		}
	}
	text = string(utf16.Decode(units))
	return text, Serialise(text) == stored
}
