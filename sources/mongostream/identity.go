package mongostream

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/sources"
)

const (
	// compareInterval is how often an open cursor is checked. The driver resumes one by
	// itself, on whatever cluster has come to answer.
	compareInterval = 10 * time.Second
	// maxStoredUUIDs is how many collections a position knows.
	maxStoredUUIDs = 16
)

// An identity tells whether the cluster is still the one that was read. A rebuilt one accepts an old
// token in silence, so the position stores the UUIDs of some collections, which a rebuild changes.
type identity struct {
	*progress
	catalog catalog
	// replaced lists the collections whose UUID is not the stored one. A drop or
	// a rename before listed explains that; otherwise this is another cluster.
	replaced []sources.Table
	// listed and compared are when they were last compared, by the cluster's clock and by ours.
	listed   bson.Timestamp
	compared time.Time
	sharded  bool
}

// listAll compares all the collections that exist.
func (id *identity) listAll(ctx context.Context) error {
	existing, err := id.catalog.collections(ctx)
	if err != nil {
		return err
	}
	before := id.schema
	id.schema = &schema{bytewise: map[sources.Table]bool{}}
	for _, c := range existing {
		id.schema.bytewise[c.table] = !c.collated
		if _, known := before.bytewise[c.table]; !known {
			id.batch.Seen = append(id.batch.Seen, sources.TableInfo{Table: c.table, Fields: c.fields})
		}
	}
	return id.compare(ctx, existing)
}

// recheck compares the stored collections again if that is due, and looks for others if there is room for more.
func (id *identity) recheck(ctx context.Context) error {
	if len(id.replaced) > 0 || time.Since(id.compared) <= compareInterval {
		return nil
	}
	if len(id.at.Collections) < maxStoredUUIDs {
		return id.listAll(ctx)
	}
	var stored []sources.Table
	for name := range id.at.Collections {
		stored = append(stored, parseNamespace(name))
	}
	existing, err := id.catalog.collectionsAmong(ctx, stored)
	if err != nil {
		return err
	}
	return id.compare(ctx, existing)
}

// compare notes which collections are no longer the stored ones, and stores others as there is room.
func (id *identity) compare(ctx context.Context, existing []listed) error {
	cluster, sharded, err := id.clusterID(ctx)
	if err != nil {
		return err
	}
	id.sharded = sharded
	id.listed, err = id.now(ctx)
	if err != nil {
		return err
	}
	id.compared = time.Now()

	uuids := map[string]string{}
	for _, c := range existing {
		if c.id != "" {
			uuids[c.table.String()] = c.id
		}
	}
	sameCluster := cluster != "" && cluster == id.at.Cluster
	kept := map[string]string{}
	for name, stored := range id.at.Collections {
		t := parseNamespace(name)
		now := uuids[name]
		mayHaveMoved := sameCluster && now != ""
		switch {
		case !id.opts.Watches.Cover(t):
		case now != stored && !mayHaveMoved:
			kept[name] = stored
			id.replaced = append(id.replaced, t)
		case now != "" && len(kept) < maxStoredUUIDs:
			kept[name] = now
		}
	}
	for _, c := range existing {
		_, isKept := kept[c.table.String()]
		if !isKept && c.id != "" && len(kept) < maxStoredUUIDs {
			kept[c.table.String()] = c.id
		}
	}

	id.at.Collections = kept
	if len(id.replaced) == 0 {
		id.at.Cluster = cluster
		id.at.Sampled = false
	}
	if len(id.schema.bytewise) > maxStoredUUIDs {
		id.at.Sampled = true
	}
	return nil
}

// meet notes a collection that an event shows to exist.
func (id *identity) meet(ctx context.Context, t sources.Table) error {
	if _, known := id.schema.bytewise[t]; !known {
		id.schema = id.schema.with(t)
		id.batch.Seen = append(id.batch.Seen, sources.TableInfo{Table: t})
	}
	if _, stored := id.at.Collections[t.String()]; stored {
		return nil
	}
	if len(id.at.Collections) >= maxStoredUUIDs {
		id.at.Sampled = true
		return nil
	}
	found, err := id.catalog.collectionsAmong(ctx, []sources.Table{t})
	id.at.Collections[t.String()] = "" // if it is gone, its drop is to come
	for _, c := range found {
		id.at.Collections[t.String()] = c.id
		id.schema.bytewise[t] = !c.collated
	}
	return err
}

// forget notes that an event has shown a collection to be dropped or renamed, which explains any other UUID.
func (id *identity) forget(t sources.Table) {
	delete(id.at.Collections, t.String())
	id.schema = id.schema.without(t)
	id.replaced = slices.DeleteFunc(id.replaced, func(r sources.Table) bool { return r == t })
}

// raiseForReplaced is called once the stream has been read up to the time of the last comparison.
func (id *identity) raiseForReplaced() {
	for _, t := range id.replaced {
		id.gap(sources.GapHistory, t, "the collection is not the one that was read before: the cluster was rebuilt or restored")
		delete(id.at.Collections, t.String())
	}
	if len(id.replaced) > 0 && id.at.Sampled {
		id.gap(sources.GapHistory, sources.Table{}, "collections are not those that were read before: the cluster was rebuilt or restored")
	}
	id.replaced = nil
}
