package catalog

import (
	"cmp"
	"context"
	"fmt"
)

// This file works out what the view pg_publication_tables shows. The view itself locks every published
// table from version 16, so that it would stall the worker for as long as any ALTER TABLE runs.

// An entry of a publication covers one table, one schema, or everything.
type entry struct {
	id     string
	limits *Limits
}

// entries are by the id of a table or a schema, or by allTables.
type entries map[uint32]entry

const allTables = 0

// readPublication finds out how the changes of each relation are sent.
func (rd *read) readPublication(ctx context.Context) error {
	if rd.publication == "" {
		return nil
	}
	all, err := rd.readEntries(ctx)
	if err != nil {
		return err
	}
	for _, r := range rd.relations {
		r.Entry = all.widest(r).id
		r.Listed = all[r.OID].id != ""
		sent := r
		if rd.Publication.ViaRoot {
			sent = all.topmost(r)
		}
		if sent != r {
			r.SentAs = sent.OID
		}
		if all[allTables].id == "" && all[sent.schema].id == "" { // either of which overrides a row filter
			r.Limits = all[sent.OID].limits
		}
		if r.Limits != nil && all[sent.OID].id != r.Entry {
			r.Entry += "+" + all[sent.OID].id
		}
		r.Omission = cmp.Or(r.Omission, rd.Publication.omissionOf(r.Member))
	}
	return nil
}

// omissionOf says why the publication lacks changes of a member, if it does.
func (p Publication) omissionOf(m Member) Omission {
	switch {
	case m.Kind != Plain && m.Kind != Partitioned:
		return ""
	case m.Kind == Partitioned && m.Entry == "": // it has no rows, and its partitions may be listed one by one
		return ""
	case m.Entry == "":
		return Unpublished
	case m.Limits != nil && m.Limits.Filters:
		return Filtered
	case !p.Whole:
		return PartlyLogged
	default:
		return ""
	}
}

// readEntries reads the publication, and its entries by the table or schema that each covers.
func (rd *read) readEntries(ctx context.Context) (entries, error) {
	p := &rd.Publication
	var oid, altered uint32
	var everything bool
	err := each(ctx, rd.tx, `SELECT oid, xmin, puballtables, pubinsert AND pubupdate AND pubdelete AND pubtruncate, pubupdate OR pubdelete, pubviaroot,
			coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false)
		FROM pg_publication p WHERE pubname = $1`,
		[]any{rd.publication}, []any{&oid, &altered, &everything, &p.Whole, &p.NeedsIdentity, &p.ViaRoot, &p.Generated}, func() { p.Exists = true })
	if err != nil {
		return nil, err
	}
	all := entries{}
	var covered, row, made uint32
	var limits Limits
	add := func() {
		e := entry{id: fmt.Sprint(oid, ".", altered, ".", row, ".", made)}
		if limits.Filters || limits.Columns != nil {
			e.limits = new(limits)
			e.limits.Of = rd.relations[covered].Name
		}
		all[covered] = e
	}
	if everything {
		add()
	}
	err = each(ctx, rd.tx, `SELECT prrelid, oid, xmin, prqual IS NOT NULL,
			(SELECT array_agg(attname::text ORDER BY attnum) FROM pg_attribute WHERE attrelid = prrelid AND prqual::text LIKE '%:varattno ' || attnum || ' %'),
			(SELECT array_agg(attname::text ORDER BY attnum) FROM pg_attribute WHERE attrelid = prrelid AND attnum = ANY (prattrs::int2[]))
		FROM pg_publication_rel WHERE prrelid = ANY ($1) AND prpubid = $2
		UNION ALL SELECT pnnspid, oid, xmin, false, NULL, NULL FROM pg_publication_namespace WHERE pnpubid = $2`,
		append(oids(rd.relations), oid), []any{&covered, &row, &made, &limits.Filters, &limits.FilterReads, &limits.Columns}, add)
	return all, err
}

// widest returns the entry that covers r and the most besides. That of a partitioned table covers its partitions.
func (all entries) widest(r *relation) entry {
	var above entry
	if parent := r.partitionOf(); parent != nil {
		above = all.widest(parent)
	}
	return cmp.Or(all[allTables], all[r.schema], above, all[r.OID])
}

// topmost returns the highest ancestor of r that is published itself, or r if none is.
func (all entries) topmost(r *relation) *relation {
	top := r
	for ; r != nil; r = r.partitionOf() {
		if cmp.Or(all[allTables], all[r.schema], all[r.OID]).id != "" {
			top = r
		}
	}
	return top
}

// partitionOf returns nil if r is no partition.
func (r *relation) partitionOf() *relation {
	if len(r.parents) == 1 && r.parents[0].Kind == Partitioned {
		return r.parents[0].relation
	}
	return nil
}
