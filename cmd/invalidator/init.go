package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/tools/scaffold"
)

func (a *app) init() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a starting configuration from a live database",
		Example: `  MYSQL_PASSWORD=... invalidator init --database mysql://invalidator@db:3306/shop --cache redis://redis:6379/0
  invalidator init --database mongodb://mongo:27017/app --cache memcached://mc-1:11211,mc-2:11211`,
		Args: cobra.NoArgs,
	}
	database := cmd.Flags().String("database", "", "the `URL` of the database")
	cache := cmd.Flags().String("cache", "", "the `URL` of the cache")
	required(cmd, "database", "cache")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		plan, err := scaffold.New(*database, *cache)
		if err != nil {
			return err
		}
		text, err := plan.Write(cmd.Context())
		if err == nil {
			err = create(a.configPath, text)
		}
		if err != nil {
			return failure{err}
		}
		fmt.Printf("wrote %s with %s; spell the keys as your application does, then run `invalidator check`\n", a.configPath, count(len(plan.Rules), "rule"))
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
