package ddl

import (
	"slices"
	"strings"
)

var integerBits = map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}

// keeps reports whether every value of a column, and its text, is sure to survive a
// new declaration. With strict, the server has refused any number or NULL that did not fit.
func keeps(old, now Column, strict bool) bool {
	switch {
	case old.Generated != now.Generated, now.AutoIncrement && !old.AutoIncrement, old.Zerofill != now.Zerofill:
		return false
	case now.NotNull && !old.NotNull && (!strict || now.Type == "timestamp"): // which turns NULL into the present
		return false
	case old.IsText() && !keepsCharacters(old.Charset, now.Charset):
		return false
	case integerBits[old.Type] > 0 && integerBits[now.Type] > 0 && !old.Zerofill:
		return strict || holdsIntegers(old, now)
	case old.Type == "decimal" && now.Type == "decimal" && !old.Zerofill:
		sameScale := old.Args[1] == now.Args[1]
		holdsAll := now.Size() >= old.Size() && (old.Unsigned || !now.Unsigned)
		return sameScale && (strict || holdsAll)
	case old.HasLabels():
		return now.Type == old.Type && old.Args != nil && isPrefix(old.Args, now.Args)
	case old.Type == now.Type && old.Unsigned == now.Unsigned && slices.Equal(old.Args, now.Args) && old.Charset == now.Charset:
		return true
	}
	return holdsStrings(old, now)
}

func holdsIntegers(old, now Column) bool {
	if old.Unsigned == now.Unsigned {
		return integerBits[now.Type] >= integerBits[old.Type]
	}
	return old.Unsigned && integerBits[now.Type] > integerBits[old.Type]
}

// keepsCharacters reports whether one character set holds all the text of another.
func keepsCharacters(old, now string) bool {
	switch now {
	case old:
		return true
	case "utf8mb4", "utf16", "utf16le", "utf32":
		return old != "binary"
	case "utf8mb3":
		return old == "ascii" || old == "latin1"
	default:
		return false
	}
}

// holdsStrings compares two types of text, or two of bytes.
func holdsStrings(old, now Column) bool {
	oldRoom, oldInBytes := room(old)
	newRoom, newInBytes := room(now)
	isSubset := now.Charset == "utf8mb4" && (old.Charset == "utf8mb3" || old.Charset == "ascii")
	sameBytes := old.Charset == now.Charset || isSubset
	switch {
	case oldRoom == 0, old.IsText() != now.IsText():
		return false
	case now.Type == "binary", now.Type == "char" && old.Type != "char": // these pad and trim
		return false
	case newInBytes && !oldInBytes && sameBytes: // no row is longer than this
		return newRoom >= min(4*oldRoom, 1<<16-1)
	case newInBytes && !sameBytes:
		return newRoom >= 4*oldRoom || now.Type == "longtext"
	}
	return newRoom >= oldRoom
}

// room returns how much a string type is sure to hold, in bytes or else in characters.
func room(c Column) (n int64, inBytes bool) {
	prefix, large := strings.CutSuffix(strings.Replace(c.Type, "blob", "text", 1), "text")
	switch {
	case large && c.Args == nil:
		return map[string]int64{"tiny": 1<<8 - 1, "": 1<<16 - 1, "medium": 1<<24 - 1, "long": 1<<32 - 1}[prefix], true
	case strings.HasSuffix(c.Type, "char"), strings.HasSuffix(c.Type, "binary"):
		return int64(c.Size()), false
	}
	return 0, false
}
