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
	DB    *pgxpool.Pool
	Types *value.Types
	// Publication is empty if only the tables themselves are of interest.
	Publication string
}

// A Reading is a Catalog, and what changes too often to be part of one.
type Reading struct {
	*Catalog
	Snapshot server.Snapshot
}

// A relation is one that is watched, or lies above or below one that is.
type relation struct {
	Member
	schema                   uint32
	writes                   int64
	readable, hasRowSecurity bool
	parents, children        []link
}

// A link is one of partitioning or inheritance.
type link struct {
	*relation
	madeAtXID uint32
}

// A read is the work on one Reading.
type read struct {
	tx          pgx.Tx
	publication string
	relations   map[uint32]*relation
	tables      map[uint32]*Table
	Reading
	// citus says that the database has that extension.
	citus bool
}

// Read describes the tables that fit some names or globs.
func (r Reader) Read(ctx context.Context, watched []sources.Table) (Reading, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	watched = slices.Compact(slices.SortedFunc(slices.Values(watched), sources.Table.Compare))
	rd := read{publication: r.Publication, relations: map[uint32]*relation{}, tables: map[uint32]*Table{}}
	rd.Catalog = &Catalog{Version: version, Watched: watched, Writes: map[uint32]int64{}}
	err := pgx.BeginTxFunc(ctx, r.DB, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error {
		rd.tx = tx
		for _, step := range []func(context.Context) error{
			rd.readDatabase, rd.readRelations, rd.readLinks, rd.readPublication, rd.readIndexes,
			rd.readColumns, rd.readExpressions, rd.readCompositions, rd.readLabels, rd.readForeignKeys,
		} {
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
		rd.addMembers(t, link{rd.relations[oid], rd.relations[oid].JoinedAtXID}, map[uint32]bool{})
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

func (rd *read) readDatabase(ctx context.Context) error {
	return rd.tx.QueryRow(ctx, `SELECT pg_current_snapshot()::text, to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL,
		EXISTS (SELECT FROM pg_event_trigger WHERE evtname = replace($1, '$', '_'))`, rd.publication).Scan(&rd.Snapshot, &rd.citus, &rd.Publication.Triggered)
}

// GlobToLike turns a glob of a rule into a pattern for LIKE.
var GlobToLike = strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`, "*", "%")

// readRelations reads the watched tables, with all their partitions, children and parents.
func (rd *read) readRelations(ctx context.Context) error {
	var names, globs, schemas []string
	for _, w := range rd.Watched {
		schemas = append(schemas, GlobToLike.Replace(w.DB))
		if strings.Contains(w.Name, "*") {
			globs = append(globs, GlobToLike.Replace(w.Name))
		} else {
			names = append(names, w.Name)
		}
	}
	var r relation
	var logged bool
	err := each(ctx, rd.tx, `WITH RECURSIVE below AS (
			SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
			WHERE (relname = ANY ($1) OR relname LIKE ANY ($2)) AND nspname LIKE ANY ($3) AND nspname NOT IN ('pg_catalog', 'information_schema')
				AND relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't'
			UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = below.oid
		), related AS (SELECT oid FROM below UNION SELECT inhparent FROM pg_inherits JOIN related ON inhrelid = related.oid)
		SELECT c.oid, nspname, relname, n.oid, relkind::text, relpersistence = 'p', relreplident = 'f', relfilenode, t.xmin,
			relowner, coalesce(has_table_privilege(c.oid, 'SELECT'), true), relrowsecurity AND row_security_active(c.oid),
			pg_stat_get_tuples_inserted(c.oid) + pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid)
		FROM related JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_type t ON t.oid = c.reltype`,
		[]any{names, globs, slices.Compact(schemas)},
		[]any{&r.OID, &r.Name.DB, &r.Name.Name, &r.schema, &r.Kind, &logged, &r.Full, &r.File, &r.JoinedAtXID, &r.Owner, &r.readable, &r.hasRowSecurity, &r.writes}, func() {
			found := r
			if r.Kind == "m" {
				found.Omission = Materialized
			} else if r.Kind == Plain && !logged {
				found.Omission = Unlogged
			}
			rd.relations[r.OID] = &found
		})
	if err != nil || !rd.citus {
		return err
	}
	// The rows of such a table lie in shards, which have other names and are mostly on other servers.
	var oid uint32
	return each(ctx, rd.tx, "SELECT logicalrelid::oid FROM pg_catalog.pg_dist_partition WHERE logicalrelid::oid = ANY ($1)",
		oids(rd.relations), []any{&oid}, func() { rd.relations[oid].Omission = Distributed })
}

// readLinks also picks the watched relations. A glob does not take a partition whose parent it has taken.
func (rd *read) readLinks(ctx context.Context) error {
	var child, parent, madeAtXID uint32
	err := each(ctx, rd.tx, "SELECT inhrelid, inhparent, xmin FROM pg_inherits WHERE inhrelid = ANY ($1) ORDER BY 1, 2", oids(rd.relations), []any{&child, &parent, &madeAtXID}, func() {
		c := rd.relations[child]
		p := rd.relations[parent]
		c.parents = append(c.parents, link{p, madeAtXID})
		p.children = append(p.children, link{c, madeAtXID})
	})
	globs := slices.DeleteFunc(slices.Clone(rd.Watched), func(w sources.Table) bool { return !w.IsGlob() })
	for oid, r := range rd.relations {
		takes := func(glob sources.Table) bool {
			return r.Name.Fits(glob) && !slices.ContainsFunc(r.parents, func(p link) bool { return p.Kind == Partitioned && p.Name.Fits(glob) })
		}
		_, named := slices.BinarySearchFunc(rd.Watched, r.Name, sources.Table.Compare)
		if named || slices.ContainsFunc(globs, takes) {
			rd.tables[oid] = &Table{Name: r.Name, Readable: r.readable, HasRowSecurity: r.hasRowSecurity}
		}
	}
	return err
}

// addMembers adds a relation and all below it. An heir of several of those is added once.
func (rd *read) addMembers(t *Table, l link, added map[uint32]bool) {
	if added[l.OID] {
		return
	}
	added[l.OID] = true
	m := l.Member
	m.JoinedAtXID = l.madeAtXID
	t.Members = append(t.Members, m)
	if m.Omission != "" {
		rd.Writes[m.OID] = l.writes
	}
	for _, child := range l.children {
		rd.addMembers(t, child, added)
	}
}

// readIndexes reads each relation's indexes, its unique keys and its replica identity.
func (rd *read) readIndexes(ctx context.Context) error {
	var oid uint32
	var columns []string
	var unique, primary, identity bool
	return each(ctx, rd.tx, `SELECT indrelid, indisunique AND indpred IS NULL AND indexprs IS NULL, indisprimary AND indimmediate,
			indimmediate AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident),
			ARRAY(SELECT coalesce((SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND attnum = indkey[n]), '') FROM generate_series(0, indnkeyatts - 1) n ORDER BY n)
		FROM pg_index JOIN pg_class c ON c.oid = indrelid WHERE indrelid = ANY ($1) AND indisvalid ORDER BY NOT indisprimary, indexrelid`,
		oids(rd.relations), []any{&oid, &unique, &primary, &identity, &columns}, func() {
			if identity {
				rd.relations[oid].Identity = columns
			}
			if primary {
				rd.relations[oid].PrimaryKey = true
			}
			if t := rd.tables[oid]; t != nil {
				t.Indexes = append(t.Indexes, columns)
				if unique {
					t.Keys = append(t.Keys, columns)
				}
			}
		})
}

// readForeignKeys lists those between watched tables, and marks the columns that any foreign key matches by overlap.
func (rd *read) readForeignKeys(ctx context.Context) error {
	const names = "ARRAY(SELECT attname::text FROM unnest(%s) WITH ORDINALITY k (attnum, n) JOIN pg_attribute USING (attnum) WHERE attrelid = %s ORDER BY n)"
	var child, parent uint32
	var period bool
	var k sources.ForeignKey
	// From version 18 a key may end in a period, and then compares by an operator that is not equality.
	return each(ctx, rd.tx, "SELECT conrelid, confrelid, nspname, relname, "+fmt.Sprintf(names, "conkey", "conrelid")+", "+fmt.Sprintf(names, "confkey", "confrelid")+`,
			(SELECT oprname = '&&' FROM pg_operator WHERE oid = conpfeqop[cardinality(conpfeqop)])
		FROM pg_constraint JOIN pg_class c ON c.oid = confrelid JOIN pg_namespace n ON n.oid = relnamespace
		WHERE contype = 'f' AND (conrelid = ANY ($1) OR confrelid = ANY ($1)) ORDER BY conname`,
		oids(rd.tables), []any{&child, &parent, &k.Parent.DB, &k.Parent.Name, &k.Columns, &k.Refers, &period}, func() {
			if period {
				rd.markPeriod(child, k.Columns)
				rd.markPeriod(parent, k.Refers)
			}
			if rd.tables[child] != nil && rd.tables[parent] != nil {
				rd.tables[child].ForeignKeys = append(rd.tables[child].ForeignKeys, k)
			}
		})
}

// markPeriod marks the last column of a key, if its table is watched.
func (rd *read) markPeriod(oid uint32, key []string) {
	if t := rd.tables[oid]; t != nil {
		i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == key[len(key)-1] })
		t.Columns[i].Period = true
	}
}

// Suspects lists some tables of the database to which a publication might refuse updates. They need not be watched, or published.
func (r Reader) Suspects(ctx context.Context) (names []sources.Table, err error) {
	var name sources.Table
	err = each(ctx, r.DB, `SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, pg_publication p
		WHERE pubname = $1 AND relkind = 'r' AND relpersistence = 'p' AND c.oid >= 16384
			AND (puballtables OR relispartition
				OR n.oid IN (SELECT pnnspid FROM pg_publication_namespace WHERE pnpubid = p.oid) OR c.oid IN (SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid))
			AND (c.oid IN (SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid AND (prqual IS NOT NULL OR prattrs IS NOT NULL))
				OR CASE relreplident
					WHEN 'f' THEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '')
					ELSE NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate
						AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident))
				END)
		ORDER BY relispartition, 1, 2 LIMIT 1000`, []any{r.Publication}, []any{&name.DB, &name.Name}, func() { names = append(names, name) })
	return names, err
}
