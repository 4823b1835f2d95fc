package lab

import (
	"bytes"
	"io"
	"strings"
)

// NewMask returns an address that leads to upstream, and blots some words out of its replies.
// So Redis can stand for a server whose INFO lacks some lines.
func NewMask(t T, upstream string, words ...string) string {
	t.Helper()
	return newAlias(t, upstream, func(client io.Writer) io.Writer { return mask{client, words} }).Addr
}

type mask struct {
	io.Writer
	words []string
}

func (m mask) Write(reply []byte) (int, error) {
	for _, word := range m.words {
		reply = bytes.ReplaceAll(reply, []byte(word), []byte(strings.Repeat("x", len(word))))
	}
	return m.Writer.Write(reply)
}
