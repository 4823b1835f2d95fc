package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/tools/scaffold"
)

func (a *app) init() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a starting configuration from a live database, and from the keys that a cache holds",
		Example: `  MYSQL_PASSWORD=... invalidator init --database mysql://invalidator@db:3306/shop --cache redis://redis:6379/0
  invalidator init --from-cache --database mysql://invalidator@db --tables 'shop_*.*' --cache redis://redis
  PGPASSWORD=... invalidator init --database postgres://invalidator@db/shop --cache redis://redis
  invalidator init --database mongodb://mongo:27017/app --cache memcached://mc-1:11211,mc-2:11211
  invalidator init --database 'kafka://kafka:9092/canal-*?format=canal' --cache redis://redis`,
		Args: cobra.NoArgs,
	}
	database := cmd.Flags().String("database", "", "the `URL` of the database")
	cache := cmd.Flags().String("cache", "", "the `URL` of the cache")
	tables := cmd.Flags().String("tables", "", "only those that fit this `GLOB`; database.table also covers a database for each tenant")
	fromCache := cmd.Flags().Bool("from-cache", false, "work the rules out from the keys that are there")
	queries := cmd.Flags().String("queries", "", "with --from-cache: a `FILE` of the application's SELECTs, where the server does not list them")
	required(cmd, "database", "cache")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		plan, err := scaffold.New(*database, *cache, *tables)
		if err != nil {
			return err
		}
		if *queries != "" && !*fromCache {
			return errors.New("--queries needs --from-cache")
		}
		if *queries != "" {
			plan.Queries, err = readQueries(*queries)
			if err != nil {
				return err
			}
		}
		var bar stagedBar
		plan.FromCache = *fromCache
		plan.Progress = bar.set
		text, err := plan.Write(cmd.Context())
		bar.finish()
		if err == nil {
			err = create(a.configPath, text)
		}
		if err != nil {
			return failure{err}
		}
		advice := "spell the keys as your application does"
		if *fromCache {
			advice = "its last lines list the keys that have none; read those"
		}
		fmt.Fprintf(a.stdout, "wrote %s with %s; %s, then run `invalidator check`\n", a.configPath, count(plan.Count(), "rule"), advice)
		for _, line := range plan.Advice {
			fmt.Fprintln(a.stdout, line)
		}
		if plan.Preparations != nil {
			fmt.Fprintf(a.stdout, "\nFor those rules, the owner of the tables must run this, in this order:\n\n%s;\n", strings.Join(plan.Preparations, ";\n"))
		}
		return nil
	}
	return cmd
}

// create never overwrites, and keeps the file private: it may hold a password.
func create(path string, text []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("%w; name another file with --config", err)
	}
	_, err = f.Write(text)
	return errors.Join(err, f.Close())
}
