package embedded

import (
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/invalidator/invalidator/sinks/packed"
)

// An entry is one record of the log. On disk it is a checksum of the rest, a byte with the
// version, two times in microseconds, the cache's name after its length, and the deletes.
type entry struct {
	appended, committed time.Time
	cache               string
	deletes             packed.Deletes
}

const (
	version     = 1
	headerBytes = 4 + 1 + 8 + 8 + 2
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (e entry) size() int { return headerBytes + len(e.cache) + len(e.deletes) }

func (e entry) encode(b []byte) []byte {
	b = append(b[:0], 0, 0, 0, 0, version)
	b = binary.BigEndian.AppendUint64(b, uint64(e.appended.UnixMicro()))
	b = binary.BigEndian.AppendUint64(b, uint64(e.committed.UnixMicro()))
	b = binary.BigEndian.AppendUint16(b, uint16(len(e.cache)))
	b = append(append(b, e.cache...), e.deletes...)
	binary.BigEndian.PutUint32(b, crc32.Checksum(b[4:], castagnoli))
	return b
}

func intact(b []byte) bool {
	return len(b) >= headerBytes && binary.BigEndian.Uint32(b) == crc32.Checksum(b[4:], castagnoli)
}

func decode(b []byte) (e entry, ok bool) {
	if !intact(b) || b[4] != version {
		return e, false
	}
	e.appended = time.UnixMicro(int64(binary.BigEndian.Uint64(b[5:])))
	e.committed = time.UnixMicro(int64(binary.BigEndian.Uint64(b[13:])))
	rest := b[headerBytes:]
	length := binary.BigEndian.Uint16(b[21:])
	e.cache = string(rest[:length])
	e.deletes = packed.Deletes(rest[length:])
	return e, true
}

func anyCache(string) bool { return true }
