package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/link"
	"github.com/invalidator/invalidator/sources/postgres/internal/plan"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
	"github.com/invalidator/invalidator/sources/postgres/internal/value"
)

// A database is the connections to one. Every part of a Source shares it.
type database struct {
	opts     Options
	endpoint server.Endpoint
	// db serves quick questions. The catalogues and the lookups have connections of their own, so that neither can hold up the stream.
	db, lookups *pgxpool.Pool
	catalog     catalog.Reader
	replicas    []*pgxpool.Pool
	// pools are all of those.
	pools []*pgxpool.Pool
}

var errOtherServer = errors.New("the address has come to lead to another server, or leads to several; connect to the primary itself, with no pooler in between")

// openPools makes a pool for each purpose, and one for each listed replica. None connects yet.
func (d *database) openPools() (err error) {
	open := func(replica string, purpose server.Purpose) *pgxpool.Pool {
		pool, failure := d.endpointOf(replica).Pool(purpose)
		if failure != nil {
			err = failure
			return nil
		}
		d.pools = append(d.pools, pool)
		return pool
	}
	d.db = open("", server.Own)
	d.lookups = open("", server.Lookups)
	d.catalog = catalog.Reader{DB: open("", server.Own), Types: &value.Types{DB: d.db}, Publication: d.opts.Publication}
	for _, address := range d.opts.Replicas {
		d.replicas = append(d.replicas, open(address, server.Following))
	}
	return err
}

// endpointOf returns that of one host, or for "" that of the primary.
func (d *database) endpointOf(address string) server.Endpoint {
	e := d.endpoint
	e.Replica = address
	return e
}

// resetPools gives up every connection, for the address has come to lead to another server.
func (d *database) resetPools() {
	for _, pool := range d.pools {
		pool.Reset()
	}
}

// Close implements sources.Source.
func (d *database) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
	defer cancel()
	// A pool would wait for 15 s to cancel a query on a server that has fallen silent.
	_ = wait.Callback(ctx, func(closed func()) {
		go func() {
			defer closed()
			for _, pool := range d.pools {
				pool.Close()
			}
		}()
	})
	return nil
}

// pulseBeside returns the pulse of l's server, once it is sure that the other connections lead there too.
func (d *database) pulseBeside(ctx context.Context, l *link.Link) (server.Pulse, error) {
	for _, db := range []*pgxpool.Pool{d.db, d.catalog.DB} {
		serves, err := server.Serves(ctx, db, l.PID())
		if err != nil {
			return server.Pulse{}, err
		}
		if !serves {
			return server.Pulse{}, errOtherServer
		}
	}
	pulse, err := server.ReadPulse(ctx, d.db)
	if err == nil && pulse.Version < oldestVersion {
		err = errors.New("the server is older than PostgreSQL 15")
	}
	return pulse, err
}

// oldestVersion is the first whose publications can be read as package catalog does.
const oldestVersion = 150000

func (d *database) watched() (tables []sources.Table) {
	for _, w := range d.opts.Watches {
		tables = append(tables, w.Table)
	}
	return tables
}

// plan judges some tables as they are now.
func (d *database) plan(ctx context.Context, tables []sources.Table) (plan.Plan, error) {
	c, err := d.catalog.Read(ctx, tables)
	if err != nil {
		return plan.Plan{}, err
	}
	pulse, err := server.ReadPulse(ctx, d.db)
	return d.planFor(c.Catalog, pulse), err
}

func (d *database) planFor(c *catalog.Catalog, pulse server.Pulse) plan.Plan {
	return plan.Plan{Catalog: c, Name: d.opts.Publication, Watches: d.opts.Watches, ServerVersion: pulse.Version}
}
