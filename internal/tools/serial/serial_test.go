package serial

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

const title = "a/é \"😀\" <b>"

func packed(header string, open func(io.Writer) io.WriteCloser) string {
	out := bytes.NewBufferString(header)
	w := open(out)
	_, _ = io.WriteString(w, title+title+title)
	_ = w.Close()
	return out.String()
}

func TestTextIsFoundInAnySerialisation(t *testing.T) {
	for name, stored := range map[string]string{
		"PHP":          `a:1:{s:5:"title";s:15:"` + title + `";}`,
		"pickle":       "\x80\x05\x95\x13\x00\x00\x00\x00\x00\x00\x00\x8c\x0f" + title + "\x94.",
		"JSON":         `{"t":"a\/\u00E9 \"\ud83d\ude00\" \u003cb>"}`,
		"JSON in JSON": `"{\"t\":\"a/\\u00e9 \\\"😀\\\" <b>\"}"`,
		"HTML":         "<h1>a/&eacute; &quot;😀&#34; &lt;b&gt;</h1>",
		"Java":         "\xac\xed\x00\x05t\x00\x11a/é \"\xed\xa0\xbd\xed\xb8\x80\" <b>",
		"UTF-16":       "a\x00/\x00\xe9\x00 \x00\"\x00\x3d\xd8\x00\xde\"\x00 \x00<\x00b\x00>\x00",
		"zlib":         packed("\x00\x11\x82x", func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) }),
		"gzip":         packed("", func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }),
		"zstd":         packed("", func(w io.Writer) io.WriteCloser { z, _ := zstd.NewWriter(w); return z }),
	} {
		v := Open([]byte(stored))
		require.True(t, v.Holds(title), name)
		require.False(t, v.Holds("another"), name)
		require.False(t, v.Opaque, name)
	}
}

func TestCiphertextIsOpaque(t *testing.T) {
	data := make([]byte, 500)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	require.True(t, Open(data).Opaque)
}

func TestANumberIsNotFoundInALongerOne(t *testing.T) {
	v := Open([]byte(`a:{i:120;i:-7;}`))
	require.Equal(t, []bool{true, false, true, false}, []bool{v.HoldsNumber("120"), v.HoldsNumber("12"), v.HoldsNumber("-7"), v.HoldsNumber("7")})
}
