// Package rowid tells lists of values apart.
package rowid

import (
	"encoding/binary"

	"github.com/invalidator/invalidator/sources"
)

// Of returns a text that is the same only for the same values. None of them may be a List.
func Of(values []sources.Value) string {
	id := make([]byte, 0, 64)
	for _, v := range values {
		id = append(id, byte(v.Kind), v.Subtype)
		id = binary.AppendVarint(id, v.UnixMicro)
		id = binary.AppendUvarint(id, uint64(len(v.Text)))
		id = append(id, v.Text...)
	}
	return string(id)
}
