package sources

import "strings"

// Described is the Schema of some tables as a Catalog describes them. The zero value has none.
type Described struct {
	all    []TableInfo
	byName map[Table]*TableInfo
}

// NewDescribed returns the Schema of some tables.
func NewDescribed(tables []TableInfo) *Described {
	d := &Described{all: tables, byName: make(map[Table]*TableInfo, len(tables))}
	for i := range tables {
		d.byName[tables[i].Table] = &tables[i]
	}
	return d
}

// Info returns nil if there is no such table.
func (d *Described) Info(t Table) *TableInfo { return d.byName[t] }

// Tables implements Schema.
func (d *Described) Tables(pattern Table) (tables []Table) {
	if !pattern.IsGlob() {
		if d.byName[pattern] != nil {
			tables = append(tables, pattern)
		}
		return tables
	}
	for _, t := range d.all {
		if t.Table.Fits(pattern) {
			tables = append(tables, t.Table)
		}
	}
	return tables
}

// ForeignKeys implements Schema.
func (d *Described) ForeignKeys(child Table) []ForeignKey {
	if t := d.byName[child]; t != nil {
		return t.ForeignKeys
	}
	return nil
}

// PrimaryKey implements Schema.
func (d *Described) PrimaryKey(t Table) string {
	if info := d.byName[t]; info != nil && len(info.Keys) > 0 && len(info.Keys[0]) == 1 {
		return info.Keys[0][0]
	}
	return ""
}

// ExactKinds implements Schema. It knows of integers and UUIDs.
func (d *Described) ExactKinds(t Table, column string) []Kind {
	if info := d.byName[t]; info != nil {
		for _, c := range info.Columns {
			if strings.EqualFold(c.Name, column) && (c.Kind == Integer || c.Kind == UUID) {
				return []Kind{c.Kind}
			}
		}
	}
	return nil
}
