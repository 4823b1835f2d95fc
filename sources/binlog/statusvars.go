package binlog

import (
	"encoding/binary"
	"strings"

	"github.com/invalidator/invalidator/internal/text/sqltext"
)

// statusVars are what a query event says of its session.
type statusVars struct {
	mode      sqltext.Mode
	strict    bool
	collation uint64
	// databases are those whose tables were opened. It is nil if they are not all listed.
	databases []string
}

// readStatusVars reads up to the first entry whose length is not known here.
func readStatusVars(vars []byte) (v statusVars) {
	const (
		sqlMode, charset, timeZone, catalog, invoker, databases = 1, 4, 5, 6, 11, 12
		ansiQuotes, noBackslashEscapes, strictTables            = 1 << 2, 1 << 20, 3 << 21
		maxDatabases                                            = 16
	)
	sizes := map[byte]int{0: 4, sqlMode: 8, 3: 4, charset: 6, 7: 2, 8: 2, 9: 8, 10: 4}
	for len(vars) > 2 {
		code, rest := vars[0], vars[1:]
		size, counted := sizes[code], 1+int(rest[0])
		switch {
		case code == timeZone, code == catalog:
			size = counted
		case code == invoker && counted < len(rest):
			size = counted + 1 + int(rest[counted])
		case code == databases:
			n := int(rest[0])
			if names := strings.SplitN(string(rest[1:]), "\x00", n+1); 0 < n && n <= maxDatabases && len(names) > n {
				v.databases = names[:n]
			}
			return v
		}
		if size == 0 || size > len(rest) {
			return v
		}
		switch code {
		case sqlMode:
			bits := binary.LittleEndian.Uint64(rest)
			v.mode = sqltext.Mode{ANSIQuotes: bits&ansiQuotes != 0, NoBackslashEscapes: bits&noBackslashEscapes != 0}
			v.strict = bits&strictTables != 0
		case charset:
			v.collation = uint64(binary.LittleEndian.Uint16(rest))
		}
		vars = rest[size:]
	}
	return v
}
