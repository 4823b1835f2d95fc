// Package row turns the row images of a binary log into values. It is told the definitions
// of tables, and knows nothing of where in the log they hold.
package row

import (
	"context"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/arena"
	"github.com/invalidator/invalidator/sources/docpath"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// ValueBytes is roughly what a value takes in memory, without its text.
const ValueBytes = 56

// A Decoder reads the rows of one connection. It is for one goroutine.
type Decoder struct {
	Charsets *Charsets
	MariaDB  bool
	// Zone is that in which TIMESTAMP is printed.
	Zone *time.Location

	strings arena.Strings
	scratch []byte
}

// Read converts some fields of an image into dst, and returns roughly how many bytes they hold.
// It fails only if the server has to be asked about a character and cannot be.
func (d *Decoder) Read(ctx context.Context, dst []sources.Value, l *Layout, fields []sqlvalue.Field, image Image) (bytes int, err error) {
	for i, f := range fields {
		v := &dst[i]
		if f.Column < 0 {
			*v = sqlvalue.Unknown("the table has no column " + f.Name)
			continue
		}
		switch c := image[f.Column]; {
		case c.state == absent:
			*v = sqlvalue.Unknown("the row image lacks it; keep binlog_row_image at FULL in every session")
		case c.state == patched:
			*v = sqlvalue.Unknown("only the edits to the JSON were logged; turn off binlog_row_value_options, or key on a generated column")
		case c.state == null:
			*v = sources.Value{Kind: sources.Null}
		case l.columns[f.Column].typ == mysql.MYSQL_TYPE_JSON && len(c.data) > 0:
			*v = docpath.Resolve(binaryNode{c.data[0], c.data[1:]}, f.Path)
			bytes += len(c.data)
		default:
			*v, err = d.value(ctx, &l.columns[f.Column], c.data)
			if err != nil {
				return 0, err
			}
			bytes += len(v.Text)
			if len(f.Path) > 0 || v.Kind == sources.List {
				*v = sqlvalue.Follow(*v, f.Path)
			}
		}
		bytes += ValueBytes * (1 + len(v.Items))
	}
	return bytes, nil
}
