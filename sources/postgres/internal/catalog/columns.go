package catalog

import (
	"context"
	"maps"
	"slices"
)

// This file reads the columns of tables, and what their types are made of.

func (rd *read) readColumns(ctx context.Context) error {
	var oid uint32
	var c Column
	return each(ctx, rd.tx, `SELECT attrelid, attnum, attname, atttypid, a.xmin, attgenerated::text, attnotnull,
			coalesce(quote_ident(nspname) || '.' || quote_ident(collname), '')
		FROM pg_attribute a
			LEFT JOIN (pg_collation c JOIN pg_namespace n ON n.oid = collnamespace) ON c.oid = attcollation AND NOT collisdeterministic
		WHERE attrelid = ANY ($1) AND attnum > 0 AND NOT attisdropped ORDER BY 1, 2`,
		oids(rd.tables), []any{&oid, &c.Number, &c.Name, &c.Type.Base, &c.AlteredAtXID, &c.Generated, &c.NotNull, &c.Collation}, func() {
			rd.tables[oid].Columns = append(rd.tables[oid].Columns, c)
		})
}

// readExpressions asks about every member, since a partition can have expressions of its own.
func (rd *read) readExpressions(ctx context.Context) error {
	var oid, expression uint32
	var column string
	return each(ctx, rd.tx, `SELECT adrelid, attname, d.oid FROM pg_attrdef d JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
		WHERE adrelid = ANY ($1) AND attgenerated <> ''`, oids(rd.relations), []any{&oid, &column, &expression}, func() {
		r := rd.relations[oid]
		if r.Expressions == nil {
			r.Expressions = map[string]uint32{}
		}
		r.Expressions[column] = expression
	})
}

// firstOwnOID is the least that an object can have which did not come with the server.
const firstOwnOID = 16384

// readCompositions follows the type of each column through its domains, arrays, ranges and attributes.
func (rd *read) readCompositions(ctx context.Context) error {
	byType := map[uint32][]*Column{}
	for _, t := range rd.tables {
		for i, c := range t.Columns {
			if c.Type.Base >= firstOwnOID {
				byType[c.Type.Base] = append(byType[c.Type.Base], &t.Columns[i])
			}
		}
	}
	if len(byType) == 0 {
		return nil
	}
	var declared uint32
	var composition string
	var enums []uint32
	return each(ctx, rd.tx, `WITH RECURSIVE within (declared, oid) AS (
			SELECT oid, oid FROM unnest($1::oid[]) oid
			UNION SELECT declared, part FROM within JOIN pg_type t USING (oid), LATERAL (
				VALUES (typbasetype), (typelem)
				UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
				UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
			) parts (part) WHERE part >= 16384
		)
		SELECT declared,
			coalesce(left(encode(sha256(convert_to(string_agg(concat_ws(' ', attnum, attname, atttypid), ',' ORDER BY attrelid, attnum)
				FILTER (WHERE attnum IS NOT NULL), 'UTF8')), 'hex'), 16), ''),
			array_agg(oid ORDER BY oid) FILTER (WHERE typtype = 'e')
		FROM within JOIN pg_type USING (oid) LEFT JOIN pg_attribute ON attrelid = typrelid AND attnum > 0 AND NOT attisdropped
		GROUP BY declared`, oids(byType), []any{&declared, &composition, &enums}, func() {
		for _, c := range byType[declared] {
			c.Composition = composition
			c.Enums = enums
		}
	})
}

// readLabels reads those of each enum that a column uses.
func (rd *read) readLabels(ctx context.Context) error {
	rd.Labels = map[uint32]map[uint32]string{}
	for _, t := range rd.tables {
		for _, c := range t.Columns {
			for _, enum := range c.Enums {
				rd.Labels[enum] = map[uint32]string{}
			}
		}
	}
	if len(rd.Labels) == 0 {
		return nil
	}
	var enum, id uint32
	var label string
	return each(ctx, rd.tx, "SELECT enumtypid, oid, enumlabel FROM pg_enum WHERE enumtypid = ANY ($1)",
		[]any{slices.Sorted(maps.Keys(rd.Labels))}, []any{&enum, &id, &label}, func() { rd.Labels[enum][id] = label })
}

// resolveTypes takes the domains off the types of c's columns.
func (r Reader) resolveTypes(ctx context.Context, c *Catalog) (err error) {
	for _, t := range c.Tables {
		for i, column := range t.Columns {
			t.Columns[i].Type, err = r.Types.Resolve(ctx, column.Type.Base)
			if err != nil {
				return err
			}
		}
	}
	return nil
}
