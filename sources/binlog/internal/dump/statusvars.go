package dump

import (
	"encoding/binary"
	"strings"

	"github.com/invalidator/invalidator/sources/sqltext"
)

// StatusVars are what a query event says of its session.
type StatusVars struct {
	Mode      sqltext.Mode
	Strict    bool
	Collation uint64
	// Databases are those whose tables were opened. It is nil if they are not all listed.
	Databases []string
}

// ReadStatusVars reads up to the first entry whose length is not known here.
func ReadStatusVars(vars []byte) (v StatusVars) {
	const (
		sqlMode            = 1
		charset            = 4
		timeZone           = 5
		catalog            = 6
		invoker            = 11
		databases          = 12
		ansiQuotes         = 1 << 2
		noBackslashEscapes = 1 << 20
		strictTables       = 3 << 21
		maxDatabases       = 16
	)
	// These are the entries of a fixed size, by their codes.
	sizes := map[byte]int{0: 4, sqlMode: 8, 3: 4, charset: 6, 7: 2, 8: 2, 9: 8, 10: 4}
	for len(vars) > 2 {
		code, rest := vars[0], vars[1:]
		size := sizes[code]
		counted := 1 + int(rest[0]) // the size of a text that follows its length
		switch {
		case code == timeZone, code == catalog:
			size = counted
		case code == invoker && counted < len(rest):
			size = counted + 1 + int(rest[counted])
		case code == databases:
			n := int(rest[0])
			names := strings.SplitN(string(rest[1:]), "\x00", n+1)
			if 0 < n && n <= maxDatabases && len(names) > n {
				v.Databases = names[:n]
			}
			return v
		}
		if size == 0 || size > len(rest) {
			return v
		}
		switch code {
		case sqlMode:
			bits := binary.LittleEndian.Uint64(rest)
			v.Mode = sqltext.Mode{ANSIQuotes: bits&ansiQuotes != 0, NoBackslashEscapes: bits&noBackslashEscapes != 0}
			v.Strict = bits&strictTables != 0
		case charset:
			v.Collation = uint64(binary.LittleEndian.Uint16(rest))
		}
		vars = rest[size:]
	}
	return v
}
