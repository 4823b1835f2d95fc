package serial

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"
)

// These say what follows each opcode of Python's pickle, from protocol 2 on: nothing, a
// little-endian number, so many other bytes, or a length of so many bytes and its text.
const bareOpcodes = "().012N]abelstuwR}\x81\x85\x86\x87\x88\x89\x8f\x90\x91\x92\x93\x94"

var (
	numberBytes  = map[byte]int{'K': 1, 'M': 2, 'J': 4}
	skippedBytes = map[byte]int{0x80: 1, 'h': 1, 'q': 1, 'j': 4, 'r': 4, 0x95: 8}
	lengthBytes  = map[byte]int{0x8c: 1, 'C': 1, 'X': 4, 'B': 4}
)

// unpickled returns the texts and the numbers of a pickle, a line each. It reports false for anything else.
func unpickled(data []byte) (lines []byte, ok bool) {
	if len(data) == 0 || data[0] != 0x80 {
		return nil, false
	}
	for len(data) > 0 {
		op := data[0]
		size := numberBytes[op] + skippedBytes[op] + lengthBytes[op]
		if op == 'G' {
			size = 8
		}
		isKnown := size > 0 || strings.IndexByte(bareOpcodes, op) >= 0
		if !isKnown || size >= len(data) {
			return nil, false
		}
		var argument [8]byte
		copy(argument[:], data[1:][:size])
		n := binary.LittleEndian.Uint64(argument[:])
		data = data[1+size:]
		switch {
		case op == 'G':
			lines = fmt.Appendln(lines, math.Float64frombits(binary.BigEndian.Uint64(argument[:])))
		case numberBytes[op] > 0:
			lines = fmt.Appendln(lines, int32(n))
		case lengthBytes[op] == 0:
		case n > uint64(len(data)):
			return nil, false
		case op == 'C', op == 'B': // bytes, such as those of a date
			data = data[n:]
		default:
			lines = append(append(lines, data[:n]...), '\n')
			data = data[n:]
		}
	}
	return lines, true
}
