package row

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// Charsets holds the server's character sets.
type Charsets struct {
	names      map[string]*charset
	collations map[uint64]*charset
}

// A charset turns stored text into UTF-8. MySQL's tables differ from everybody
// else's in dozens of places, and a key must be spelt as the application reads
// it, so the server is asked about each character the first time it is met.
//
// A nil *charset passes text through.
type charset struct {
	db   *sql.DB
	name string
	// width returns the length of the first character. It is nil for a set of
	// several bytes that is not known here.
	width func([]byte) int
	known map[string]string
}

// LoadCharsets asks a server which it has.
func LoadCharsets(ctx context.Context, db *sql.DB, mariaDB bool) (*Charsets, error) {
	table := "COLLATIONS"
	if mariaDB {
		table = "COLLATION_CHARACTER_SET_APPLICABILITY" // since 10.10, the only full list
	}
	query := "SELECT c.ID, s.CHARACTER_SET_NAME, s.MAXLEN FROM information_schema.%s c JOIN information_schema.CHARACTER_SETS s USING (CHARACTER_SET_NAME)"
	rows, err := server.TextRows(ctx, db, fmt.Sprintf(query, table))
	if server.IsError(err, server.NoSuchColumn) {
		rows, err = server.TextRows(ctx, db, fmt.Sprintf(query, "COLLATIONS"))
	}
	all := &Charsets{names: map[string]*charset{}, collations: map[uint64]*charset{}}
	for _, row := range rows {
		name := row[1]
		if all.names[name] == nil {
			c := &charset{db: db, name: name, width: widths[name], known: map[string]string{}}
			if row[2] == "1" {
				c.width = func([]byte) int { return 1 }
			}
			all.names[name] = c
		}
		id, _ := strconv.ParseUint(row[0], 10, 64)
		all.collations[id] = all.names[name]
	}
	return all, err
}

// Decode returns text in the character set of a collation as UTF-8.
func (cs *Charsets) Decode(ctx context.Context, collation uint64, text []byte) ([]byte, error) {
	return cs.byCollation(collation).decode(ctx, nil, text)
}

func (cs *Charsets) byCollation(id uint64) *charset { return cs.collations[id] }

// named knows utf8mb3 under its older name, too.
func (cs *Charsets) named(name string) *charset {
	return cmp.Or(cs.names[name], cs.names[strings.TrimSuffix(name, "mb3")])
}

func (c *charset) binary() bool { return c != nil && c.name == "binary" }

// verbatim reports whether text in c needs no conversion.
func (c *charset) verbatim() bool {
	return c == nil || c.name == "utf8mb4" || c.name == "utf8mb3" || c.name == "utf8" || c.name == "binary"
}

// readable reports whether decode gives the right text.
func (c *charset) readable() bool { return c != nil && (c.verbatim() || c.width != nil) }

// decode appends text to dst as UTF-8.
func (c *charset) decode(ctx context.Context, dst, text []byte) ([]byte, error) {
	if c.verbatim() || c.width == nil {
		return append(dst, text...), nil
	}
	for len(text) > 0 {
		char := text[:min(c.width(text), len(text))]
		utf8, ok := c.known[string(char)]
		if !ok {
			row, err := server.TextRow(ctx, c.db, fmt.Sprintf("SELECT CONVERT(CONVERT(X'%s' USING %s) USING utf8mb4)",
				hex.EncodeToString(char), sqltext.Quote(c.name)))
			if err != nil {
				return dst, fmt.Errorf("convert text from %s: %w", c.name, err)
			}
			utf8 = row[0]
			c.known[string(char)] = utf8
		}
		dst = append(dst, utf8...)
		text = text[len(char):]
	}
	return dst, nil
}

var widths = map[string]func([]byte) int{
	"big5": doubleByte, "gbk": doubleByte, "gb2312": doubleByte, "euckr": doubleByte,
	"sjis": shiftJIS, "cp932": shiftJIS,
	"ujis": eucJP, "eucjpms": eucJP,
	"gb18030": func(b []byte) int {
		if len(b) > 1 && b[0] >= 0x80 && '0' <= b[1] && b[1] <= '9' {
			return 4
		}
		return doubleByte(b)
	},
	"ucs2":    func([]byte) int { return 2 },
	"utf32":   func([]byte) int { return 4 },
	"utf16":   func(b []byte) int { return utf16Width(b[0]) },
	"utf16le": func(b []byte) int { return utf16Width(b[min(1, len(b)-1)]) },
}

func doubleByte(b []byte) int { return 1 + int(b[0]>>7) }

func shiftJIS(b []byte) int {
	if 0xa0 <= b[0] && b[0] <= 0xdf { // half-width katakana
		return 1
	}
	return doubleByte(b)
}

func eucJP(b []byte) int {
	if b[0] == 0x8f {
		return 3
	}
	return doubleByte(b)
}

func utf16Width(high byte) int {
	if high&0xfc == 0xd8 {
		return 4
	}
	return 2
}
