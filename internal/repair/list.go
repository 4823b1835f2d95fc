package repair

import (
	"bufio"
	"encoding/binary"
	"io"

	"github.com/invalidator/invalidator/internal/spool"
	"github.com/invalidator/invalidator/sinks"
)

// An item is a delete that a pass has yet to make. Its rule is that of the pass.
type item struct {
	op         sinks.Op
	key, field string
	// hash says that key is one, of which the fields that fit are to be deleted.
	hash bool
	// anywhere says that key was not found by the scan, and so may lie on another node.
	anywhere bool
}

// The first byte of an item holds its op and these flags. Its key and its field follow, each after its length.
const (
	hashFlag     = 1 << 6
	anywhereFlag = 1 << 7
)

// A list is a queue of items of any length. The zero value is empty.
type list struct {
	bytes  *spool.Spool
	reader *bufio.Reader
	len    int
}

// push appends an item, as a byte with its op and flags, and its key and field after their lengths.
func (l *list) push(it item) error {
	head := byte(it.op)
	if it.hash {
		head |= hashFlag
	}
	if it.anywhere {
		head |= anywhereFlag
	}
	encoded := append(make([]byte, 0, 128), head)
	for _, text := range []string{it.key, it.field} {
		encoded = binary.AppendUvarint(encoded, uint64(len(text)))
		encoded = append(encoded, text...)
	}
	if l.bytes == nil {
		l.bytes = &spool.Spool{}
	}
	if _, err := l.bytes.Write(encoded); err != nil {
		return err
	}
	l.len++
	return nil
}

// pop removes at most so many items.
func (l *list) pop(most int) (items []item, err error) {
	if l.reader == nil && l.len > 0 {
		l.reader = bufio.NewReaderSize(l.bytes, 1024)
	}
	for ; l.len > 0 && len(items) < most; l.len-- {
		head, err := l.reader.ReadByte()
		if err != nil {
			return items, err
		}
		it := item{op: sinks.Op(head &^ (hashFlag | anywhereFlag)), hash: head&hashFlag != 0, anywhere: head&anywhereFlag != 0}
		for _, text := range []*string{&it.key, &it.field} {
			*text, err = l.readText()
			if err != nil {
				return items, err
			}
		}
		items = append(items, it)
	}
	return items, nil
}

func (l *list) readText() (string, error) {
	length, err := binary.ReadUvarint(l.reader)
	if err != nil {
		return "", err
	}
	text := make([]byte, length)
	_, err = io.ReadFull(l.reader, text)
	return string(text), err
}

// clear drops every item.
func (l *list) clear() {
	if l.bytes != nil {
		l.bytes.Close()
	}
	*l = list{}
}
