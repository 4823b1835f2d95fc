// Package coltype reads the types of columns that a configuration declares, since some
// records do not carry them. It needs no client of any server.
package coltype

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// A Declaration is the type of a column in some tables.
type Declaration struct {
	Tables sources.Table
	Column ddl.Column
}

// Declare reads the SQL type of database.table.column.
func Declare(name, typ string) (Declaration, error) {
	parts := strings.SplitN(name, ".", 3)
	if len(parts) < 3 || slices.Contains(parts, "") {
		return Declaration{}, errors.New("name a column as database.table.column")
	}
	column, known := ddl.Declare(parts[2], typ)
	if !known {
		return Declaration{}, fmt.Errorf("%q is not a type of MySQL, such as bigint, decimal(10,2), datetime(3) or varchar", typ)
	}
	return Declaration{sources.Table{DB: parts[0], Name: parts[1]}, column}, nil
}
