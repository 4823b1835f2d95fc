package keymap_test

import (
	"fmt"
	"log"

	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

func Example() {
	orders := sources.Table{DB: "shop", Name: "orders"}
	rules, err := keymap.Compile([]keymap.Rule{{
		Name:   "orders",
		Tables: []sources.Table{orders},
		Caches: []keymap.Cache{{Name: "objects", Prefix: "app:"}},
		Keys:   []keymap.Key{{Key: "order:{id}"}, {Key: "user_orders:{user_id}"}},
	}}, keymap.Options{Columns: true})
	if err != nil {
		log.Fatal(err)
	}

	// A source that is given the rules' watches yields rows with just these fields.
	watch, _ := rules.Watches().For(orders)
	fmt.Println(watch.Fields)
	row := func(id, user string) []sources.Value {
		return []sources.Value{{Kind: sources.Integer, Text: id}, {Kind: sources.Integer, Text: user}}
	}

	mapper := rules.NewMapper()
	mapper.Add(&sources.Change{Table: orders, Before: row("1", "7"), After: row("1", "8")})
	deletes, _ := mapper.Take()
	for _, d := range deletes["objects"] {
		fmt.Println(d.Key)
	}
	// Output:
	// [id user_id]
	// app:order:1
	// app:user_orders:7
	// app:user_orders:8
}
