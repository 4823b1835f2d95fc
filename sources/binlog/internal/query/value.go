package query

import (
	"cmp"
	"database/sql"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

func parameters(values []sources.Value) []any {
	args := make([]any, len(values))
	for i, v := range values {
		args[i] = parameter(v)
	}
	return args
}

// parameter gives v the Go type under which the driver binds it as what it is.
func parameter(v sources.Value) any {
	switch v.Kind {
	case sources.Null:
		return nil
	case sources.Integer:
		if n, err := strconv.ParseInt(v.Text, 10, 64); err == nil {
			return n
		}
		if n, err := strconv.ParseUint(v.Text, 10, 64); err == nil {
			return n
		}
	case sources.Bool:
		return v.Text == "true"
	case sources.Binary:
		return []byte(v.Text)
	case sources.Instant:
		return time.UnixMicro(v.UnixMicro) // sent in UTC, the zone of the session
	}
	return v.Text
}

// typeName returns the type of a result's column as information_schema has it.
func typeName(t *sql.ColumnType) string {
	return strings.ToLower(strings.TrimPrefix(t.DatabaseTypeName(), "UNSIGNED "))
}

// selected converts a cell of a result as package row does one of the log.
func selected(name string, cell sql.RawBytes, zone *time.Location) sources.Value {
	if cell == nil {
		return sources.Value{Kind: sources.Null}
	}
	v := sources.Value{Kind: ddl.KindOf(name), Text: string(cell)}
	switch {
	case strings.HasSuffix(name, "text"):
		return sqlvalue.Prose(v.Text)
	case name == "bit":
		v.Text = strconv.FormatUint(mysql.BFixedLengthInt(cell), 10)
	case v.Kind == sources.Integer && len(cell) > 1 && cell[0] == '0': // ZEROFILL, and the year 0000
		v.Text = cmp.Or(strings.TrimLeft(v.Text, "0"), "0")
	case v.Kind == sources.Decimal && len(cell) > 1 && cell[0] == '0':
		whole, fraction, point := strings.Cut(v.Text, ".")
		v.Text = cmp.Or(strings.TrimLeft(whole, "0"), "0")
		if point {
			v.Text += "." + fraction
		}
	case v.Kind == sources.Instant:
		at, err := time.Parse(time.DateTime, v.Text)
		if err != nil {
			at = time.UnixMicro(0) // the zero date
		}
		_, fraction, _ := strings.Cut(v.Text, ".")
		return sqlvalue.Instant(at, len(fraction), zone)
	case v.Kind == sources.Unknown:
		return sqlvalue.Unknown("its type is not known")
	}
	return v
}

// markDeclared tells a UUID or an address from a CHAR, as which a result shows them.
func markDeclared(v *sources.Value, dataType string) {
	switch {
	case v.Kind != sources.Text:
	case dataType == "uuid":
		v.Kind = sources.UUID
	case dataType == "inet4", dataType == "inet6":
		v.Subtype = sources.Address
	}
}
