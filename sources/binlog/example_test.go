package binlog_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog"
)

// This prints the id of each order that changes, on the server in MYSQL_ADDRESS,
// until it is interrupted.
func Example() {
	source, err := binlog.New(binlog.Options{
		Address: os.Getenv("MYSQL_ADDRESS"), User: "invalidator", Password: os.Getenv("MYSQL_PASSWORD"),
		Watches: sources.Watches{{Table: sources.Table{DB: "*", Name: "orders"}, Fields: []string{"id"}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer source.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	// The zero Range starts at the present. To resume, put a saved position in From.
	err = source.Stream(ctx, sources.Range{}, func(b sources.Batch) error {
		for _, c := range b.Changes {
			row := c.After
			if row == nil { // it was deleted
				row = c.Before
			}
			fmt.Println("order", row[0].Text)
		}
		for _, g := range b.Gaps {
			fmt.Println("gap:", g.Reason)
		}
		if !b.Position.IsZero() {
			fmt.Println("safe to resume from", b.Position.Text)
		}
		return nil
	})
	fmt.Println(err)
}
