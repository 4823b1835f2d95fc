package ddl

import (
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/sqltext"
)

var kinds = func() map[string]sources.Kind {
	all := map[string]sources.Kind{}
	for kind, names := range map[sources.Kind]string{
		sources.Integer:  "tinyint smallint mediumint int bigint bit year",
		sources.Decimal:  "decimal",
		sources.Float:    "float double",
		sources.Date:     "date datetime",
		sources.Instant:  "timestamp",
		sources.Duration: "time",
		sources.Text:     "char varchar tinytext text mediumtext longtext enum set inet4 inet6",
		sources.Binary:   "binary varbinary tinyblob blob mediumblob longblob",
		sources.UUID:     "uuid",
		sources.Document: "vector geometry point linestring polygon multipoint multilinestring multipolygon geomcollection",
		sources.List:     "json",
	} {
		for name := range strings.FieldsSeq(names) {
			all[name] = kind
		}
	}
	return all
}()

// KindOf returns the kind of a type as information_schema or a result set names it, or Unknown.
func KindOf(typ string) sources.Kind { return kinds[typ] }

// Describe says what values c can hold.
func (c Column) Describe() sources.Column {
	described := sources.Column{Name: c.Name, Kind: KindOf(c.Type), Set: c.Type == "set"}
	switch {
	case c.HasLabels():
		described.Labels = c.Args
	case c.Type == "binary":
		described.Size = c.Size()
	}
	return described
}

// Declare reads a type such as "decimal(10,2) unsigned", and reports whether it is known.
func Declare(name, typ string) (Column, bool) {
	tokens, err := sqltext.Split("c "+typ, sqltext.Mode{})
	d, _ := (&cursor{&Context{}, tokens}).column(sources.Table{})
	d.Name = name
	d.inherit("")
	return d.Column, err == nil && KindOf(d.Type) != sources.Unknown
}
