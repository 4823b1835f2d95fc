package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
	"github.com/invalidator/invalidator/sources/postgres/internal/value"
)

const readTimeout = time.Minute

// A Reader reads the catalogues of one database. It locks no table.
type Reader struct {
	DB          *pgxpool.Pool
	Types       *value.Types
	Publication string
}

// A Reading is a Catalog, and what changes too often to be part of one.
type Reading struct {
	*Catalog
	Snapshot server.Snapshot
	// Writes counts the changes of each blind member.
	Writes map[uint32]int64
}

// A relation is one that is watched, or lies above or below one that is.
type relation struct {
	Member
	schema            uint32
	writes            int64
	readable          bool
	parents, children []link
}

// A link is one of partitioning or inheritance.
type link struct {
	*relation
	made uint32
}

// A read is the work on one Reading.
type read struct {
	tx        pgx.Tx
	relations map[uint32]*relation
	tables    map[uint32]*Table
	Reading
}

// Read describes the tables that fit some names or globs.
func (r Reader) Read(ctx context.Context, watched []sources.Table) (Reading, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	watched = slices.Compact(slices.SortedFunc(slices.Values(watched), sources.Table.Compare))
	rd := read{relations: map[uint32]*relation{}, tables: map[uint32]*Table{}}
	rd.Catalog, rd.Writes = &Catalog{Version: version, Watched: watched}, map[uint32]int64{}
	err := pgx.BeginTxFunc(ctx, r.DB, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error {
		rd.tx = tx
		if err := tx.QueryRow(ctx, "SELECT pg_current_snapshot()::text").Scan(&rd.Snapshot); err != nil {
			return err
		}
		published := func(ctx context.Context) error { return rd.readPublication(ctx, r.Publication) }
		for _, step := range []func(context.Context) error{rd.readRelations, rd.readLinks, published, rd.readIndexes, rd.readColumns, rd.readForeignKeys} {
			if err := step(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return Reading{}, err
	}
	for oid, t := range rd.tables {
		rd.addMembers(t, link{rd.relations[oid], rd.relations[oid].Joined})
		rd.Tables = append(rd.Tables, t)
	}
	slices.SortFunc(rd.Tables, func(a, b *Table) int { return a.Name.Compare(b.Name) })
	return rd.Reading, r.resolveTypes(ctx, rd.Catalog)
}

// each scans every row of a query into some variables, and then calls visit.
func each(ctx context.Context, db interface {
	Query(context.Context, string, ...any) (pgx.Rows, error)
}, sql string, args, into []any, visit func(),
) error {
	rows, _ := db.Query(ctx, sql, args...) // the rows have the error too
	_, err := pgx.ForEachRow(rows, into, func() error { visit(); return nil })
	return err
}

func oids[T any](of map[uint32]T) []any { return []any{slices.Sorted(maps.Keys(of))} }

var globToLike = strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`, "*", "%")

func (rd *read) readRelations(ctx context.Context) error {
	var names, globs, schemas []string
	for _, w := range rd.Watched {
		schemas = append(schemas, globToLike.Replace(w.DB))
		if strings.Contains(w.Name, "*") {
			globs = append(globs, globToLike.Replace(w.Name))
		} else {
			names = append(names, w.Name)
		}
	}
	var r relation
	var logged bool
	return each(ctx, rd.tx, `WITH RECURSIVE below AS (
			SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
			WHERE (relname = ANY ($1) OR relname LIKE ANY ($2)) AND nspname LIKE ANY ($3) AND nspname NOT IN ('pg_catalog', 'information_schema')
				AND relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't'
			UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = below.oid
		), related AS (SELECT oid FROM below UNION SELECT inhparent FROM pg_inherits JOIN related ON inhrelid = related.oid)
		SELECT c.oid, nspname, relname, n.oid, relkind::text, relpersistence = 'p', relreplident = 'f', relfilenode, t.xmin,
			coalesce((SELECT a.xmin FROM pg_attribute a WHERE attrelid = c.oid AND attnum = -1), t.xmin), coalesce(has_table_privilege(c.oid, 'SELECT'), true),
			pg_stat_get_tuples_inserted(c.oid) + pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid)
		FROM related JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_type t ON t.oid = c.reltype`,
		[]any{names, globs, slices.Compact(schemas)},
		[]any{&r.OID, &r.Name.DB, &r.Name.Name, &r.schema, &r.Kind, &logged, &r.Full, &r.File, &r.Joined, &r.Born, &r.readable, &r.writes}, func() {
			found := r
			if r.Kind == "m" {
				found.Blind = Materialized
			} else if r.Kind == Plain && !logged {
				found.Blind = Unlogged
			}
			rd.relations[r.OID] = &found
		})
}

// readLinks also picks the watched relations. A glob does not take a partition whose parent it has taken.
func (rd *read) readLinks(ctx context.Context) error {
	var child, parent, made uint32
	err := each(ctx, rd.tx, "SELECT inhrelid, inhparent, xmin FROM pg_inherits WHERE inhrelid = ANY ($1) ORDER BY 1, 2", oids(rd.relations), []any{&child, &parent, &made}, func() {
		c, p := rd.relations[child], rd.relations[parent]
		c.parents, p.children = append(c.parents, link{p, made}), append(p.children, link{c, made})
	})
	globs := slices.DeleteFunc(slices.Clone(rd.Watched), func(w sources.Table) bool { return !strings.Contains(w.String(), "*") })
	for oid, r := range rd.relations {
		takes := func(glob sources.Table) bool {
			w := sources.Watch{Table: glob}
			return w.Matches(r.Name) && !slices.ContainsFunc(r.parents, func(p link) bool { return p.Kind == Partitioned && w.Matches(p.Name) })
		}
		if _, named := slices.BinarySearchFunc(rd.Watched, r.Name, sources.Table.Compare); named || slices.ContainsFunc(globs, takes) {
			rd.tables[oid] = &Table{Name: r.Name, Readable: r.readable}
		}
	}
	return err
}

func (rd *read) addMembers(t *Table, l link) {
	m := l.Member
	m.Joined = l.made
	if t.Members = append(t.Members, m); m.Blind != "" {
		rd.Writes[m.OID] = l.writes
	}
	for _, child := range l.children {
		rd.addMembers(t, child)
	}
}

func (rd *read) readIndexes(ctx context.Context) error {
	var oid uint32
	var columns []string
	var unique, primary, identity bool
	return each(ctx, rd.tx, `SELECT indrelid, indisunique AND indpred IS NULL AND indexprs IS NULL, indisprimary,
			indimmediate AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident),
			ARRAY(SELECT coalesce((SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND attnum = indkey[n]), '') FROM generate_series(0, indnkeyatts - 1) n ORDER BY n)
		FROM pg_index JOIN pg_class c ON c.oid = indrelid WHERE indrelid = ANY ($1) AND indisvalid ORDER BY NOT indisprimary, indexrelid`,
		oids(rd.relations), []any{&oid, &unique, &primary, &identity, &columns}, func() {
			if identity {
				rd.relations[oid].Identity = columns
			}
			if t := rd.tables[oid]; t != nil {
				t.Indexes, t.Primary = append(t.Indexes, columns), t.Primary || primary
				if unique {
					t.Keys = append(t.Keys, columns)
				}
			}
		})
}

func (rd *read) readColumns(ctx context.Context) error {
	var oid uint32
	var c Column
	return each(ctx, rd.tx, `SELECT attrelid, attnum, attname, atttypid, xmin, attgenerated::text, attnotnull FROM pg_attribute
		WHERE attrelid = ANY ($1) AND attnum > 0 AND NOT attisdropped ORDER BY 1, 2`,
		oids(rd.tables), []any{&oid, &c.Number, &c.Name, &c.Type.Base, &c.Altered, &c.Generated, &c.NotNull}, func() {
			rd.tables[oid].Columns = append(rd.tables[oid].Columns, c)
		})
}

func (rd *read) readForeignKeys(ctx context.Context) error {
	const names = "ARRAY(SELECT attname::text FROM unnest(%s) WITH ORDINALITY k (attnum, n) JOIN pg_attribute USING (attnum) WHERE attrelid = %s ORDER BY n)"
	var oid uint32
	var k sources.ForeignKey
	return each(ctx, rd.tx, "SELECT conrelid, nspname, relname, "+fmt.Sprintf(names, "conkey", "conrelid")+", "+fmt.Sprintf(names, "confkey", "confrelid")+`
		FROM pg_constraint JOIN pg_class c ON c.oid = confrelid JOIN pg_namespace n ON n.oid = relnamespace
		WHERE contype = 'f' AND conrelid = ANY ($1) AND confrelid = ANY ($1) ORDER BY conname`,
		oids(rd.tables), []any{&oid, &k.Parent.DB, &k.Parent.Name, &k.Columns, &k.Refers}, func() {
			rd.tables[oid].ForeignKeys = append(rd.tables[oid].ForeignKeys, k)
		})
}

// resolveTypes takes the domains off the types of c's columns, and reads the labels of their enums.
func (r Reader) resolveTypes(ctx context.Context, c *Catalog) (err error) {
	c.Labels = map[uint32]map[uint32]string{}
	for _, t := range c.Tables {
		for i := range t.Columns {
			of := &t.Columns[i].Type
			if *of, err = r.Types.Resolve(ctx, of.Base); err != nil {
				return err
			}
			if of.Enum {
				c.Labels[of.Base] = map[uint32]string{}
			}
		}
	}
	if len(c.Labels) == 0 {
		return nil
	}
	var enum, id uint32
	var label string
	return each(ctx, r.DB, "SELECT enumtypid, oid, enumlabel FROM pg_enum WHERE enumtypid = ANY ($1)", oids(c.Labels), []any{&enum, &id, &label}, func() { c.Labels[enum][id] = label })
}
