package catalog

import (
	"cmp"
	"context"
	"fmt"
)

// An entry of a publication covers one table, one schema, or everything.
type entry struct {
	id       string
	made     uint32
	filtered bool
}

// readPublication finds the entry that covers each relation.
func (rd *read) readPublication(ctx context.Context, name string) error {
	p := &rd.Publication
	var oid, altered uint32
	var all bool
	err := each(ctx, rd.tx, `SELECT oid, xmin, puballtables, pubinsert AND pubupdate AND pubdelete AND pubtruncate, pubviaroot, coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false)
		FROM pg_publication p WHERE pubname = $1`, []any{name}, []any{&oid, &altered, &all, &p.Whole, &p.ViaRoot, &p.Generated}, func() { p.Exists = true })
	if err != nil {
		return err
	}
	entries := map[uint32]entry{} // by the id of a table or a schema; 0 stands for all
	var covered, row uint32
	var e entry
	add := func() {
		e.id = fmt.Sprint(oid, ".", altered, ".", row, ".", e.made)
		entries[covered], p.Entries = e, append(p.Entries, e.id)
	}
	if all {
		add()
	}
	err = each(ctx, rd.tx, `SELECT prrelid, oid, xmin, prqual IS NOT NULL OR prattrs IS NOT NULL FROM pg_publication_rel WHERE prrelid = ANY ($1) AND prpubid = $2
		UNION ALL SELECT pnnspid, oid, xmin, false FROM pg_publication_namespace WHERE pnpubid = $2 ORDER BY 2`,
		append(oids(rd.relations), oid), []any{&covered, &row, &e.made, &e.filtered}, add)
	for _, r := range rd.relations {
		e := r.entryAmong(entries)
		r.Entry, r.Entered = e.id, e.made
		switch {
		case r.Kind != Plain && r.Kind != Partitioned, r.Blind != "":
		case e.id == "":
			r.Blind = Unpublished
		case e.filtered:
			r.Blind = Filtered
		case !p.Whole:
			r.Blind = PartlyLogged
		}
	}
	return err
}

// entryAmong prefers the widest entry. That of a partitioned table covers its partitions.
func (r *relation) entryAmong(entries map[uint32]entry) entry {
	var above entry
	if len(r.parents) == 1 && r.parents[0].Kind == Partitioned {
		above = r.parents[0].entryAmong(entries)
	}
	return cmp.Or(entries[0], entries[r.schema], above, entries[r.OID])
}
