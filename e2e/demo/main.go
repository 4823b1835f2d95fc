// Command demo runs a small shop on real servers, and shows its keys go.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"

	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

type demo struct{ *lab.Session }

func main() {
	throughKafka := flag.Bool("kafka", false, "go through Kafka instead of the embedded queue")
	database := flag.String("database", "mysql", "mysql or postgres")
	flag.Parse()
	d := demo{lab.NewSession()}
	program, known := map[string]lab.Program{"mysql": lab.MySQL84, "postgres": lab.PostgreSQL}[*database]
	if !known {
		d.Fatalf("DATABASE is mysql or postgres")
	}
	programs := []lab.Program{program, lab.MongoDB, lab.Redis, lab.Memcached}
	if *throughKafka {
		programs = append(programs, lab.Java, lab.Kafka)
	}
	lab.Get(d, programs...)

	fmt.Println("Starting the servers and building the worker.")
	shop, app := d.startShop(*database), lab.StartMongo(d, 1)
	redis, memcached := lab.StartRedis(d, lab.Redis), lab.StartMemcached(d, 3)
	shop.exec(`CREATE TABLE customers (id INT PRIMARY KEY, name TEXT);
		CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, status TEXT, FOREIGN KEY (user_id) REFERENCES customers (id) ON DELETE CASCADE);
		INSERT INTO customers VALUES (4, 'd'), (5, 'e'), (6, 'f'), (7, 'g'), (8, 'h'), (9, 'i');
		INSERT INTO orders VALUES (1, 7, 'new'), (2, 9, 'new'), (10, 6, 'paid'), (11, 6, 'new'), (12, 4, 'paid'), (13, 4, 'new')`)
	for _, statement := range shop.preparations {
		shop.exec(statement)
	}
	app.Exec(`{"create": "users", "changeStreamPreAndPostImages": {"enabled": true}}`)
	app.Exec(`{"insert": "users", "documents": [{"_id": 7, "email": "old@example.com"}]}`)
	config := lab.Map{
		"sources":    lab.Map{"shop": shop.source, "app": app.Source()},
		"caches":     lab.Map{"objects": redis.Settings(), "pages": memcached.Settings()},
		"rule_files": "*.rules",
		"rules": []lab.Map{
			{"name": "lists", "source": "shop", "table": "orders", "cache": "objects", "keys": "user_orders:{user_id}"},
			{"name": "users", "source": "app", "collection": "t.users", "cache": "pages", "keys": []string{"user:{_id}", "email:{email}"}},
		},
	}
	if *throughKafka {
		config["kafka"] = lab.StartKafka(d, nil).Settings()
	}
	worker := lab.NewWorker(d, lab.Build(d), config)
	const query = "SELECT o.status, c.name FROM orders o JOIN customers c ON c.id = o.user_id WHERE o.id = {id}"
	derived := lab.Output(d, worker.Command("derive", "--source", "shop", "--cache", "objects", "--key", "order:{id}", "--sql", query))
	worker.Write("order.rules", derived)
	fmt.Printf("\n> invalidator derive --key 'order:{id}' --sql '%s'\n\n%s", query, derived)
	worker.Start()
	fmt.Println("\nTwo more rules were written by hand:")
	fmt.Printf("  lists: %-21s user_orders:{user_id}\n", shop.name+" to Redis")
	fmt.Println("  users: MongoDB to Memcached  user:{_id}  email:{email}")
	sql := func(statement string, keys ...string) {
		d.show(statement, redis, keys, func() { shop.exec(statement) })
	}
	sql("UPDATE orders SET status = 'paid' WHERE id = 1", "order:1", "user_orders:7")
	sql("UPDATE orders SET user_id = 8 WHERE id = 1", "order:1", "user_orders:7", "user_orders:8")
	sql("DELETE FROM orders WHERE id = 2", "order:2", "user_orders:9")
	sql("UPDATE customers SET name = 'renamed' WHERE id = 4 -- the join of the query", "order:12", "order:13")
	sql("DELETE FROM customers WHERE id = 6 -- a cascade", "order:10", "order:11", "user_orders:6")
	d.show(`users.updateOne({_id: 7}, {$set: {email: "new@example.com"}})`, memcached, []string{"user:7", "email:old@example.com", "email:new@example.com"}, func() {
		app.Exec(`{"update": "users", "updates": [{"q": {"_id": 7}, "u": {"$set": {"email": "new@example.com"}}}]}`)
	})
	sql("INSERT INTO orders VALUES (3, 5, 'new')", "order:3", "user_orders:5")
	d.show(`A slow reader now caches "not found" for order 3. The repeats are for that.`, redis, []string{"order:3"}, func() {})
	sql("TRUNCATE orders -- which logs no rows, so the worker purges the rules' keys", "order:42", "user_orders:42")
	lab.Await(d, "the gap to heal", func() error {
		page, err := worker.Get("/status")
		if healed := gjson.Get(page, "healed.0"); healed.Exists() {
			fmt.Printf("  the gap healed after %.1f s, with no command\n", healed.Get("seconds").Float())
			return nil
		}
		return cmp.Or(err, errors.New("it is open"))
	})

	if status := worker.Stop(); status != 0 {
		d.Fatalf("the worker exited with %d:\n%s", status, worker.Log())
	}
	fmt.Println("\nEvery key went, and session:7, which no rule describes, stayed.")
	d.Exit(0)
}

// A shop is the SQL database. Its preparations are run once it has its tables.
type shop struct {
	name         string
	source       lab.Map
	exec         func(statement string)
	preparations []string
}

func (d demo) startShop(database string) shop {
	if database == "postgres" {
		db := lab.StartPostgres(d, lab.PostgreSQL)
		return shop{"PostgreSQL", db.Source(), func(statement string) { db.Exec(statement) },
			[]string{"ALTER TABLE orders REPLICA IDENTITY FULL", "CREATE PUBLICATION invalidator FOR TABLE customers, orders"}}
	}
	db := lab.StartMySQL(d, lab.MySQL84, lab.MySQL84.Recommended()...)
	return shop{"MySQL", db.Source(), func(statement string) { db.Exec(statement) }, nil}
}

// show fills keys, writes, and waits for them to go.
func (d demo) show(what string, cache lab.Cache, keys []string, write func()) {
	fmt.Printf("\n> %s\n", what)
	cache.Fill(append(slices.Clip(keys), "session:7")...)
	started := time.Now()
	write()
	for left := keys; len(left) > 0; left = cache.Present(keys...) {
		if time.Since(started) > time.Minute {
			d.Fatalf("still cached: %v", left)
		}
		time.Sleep(100 * time.Microsecond)
	}
	fmt.Printf("  gone after %.1f ms: %s\n", time.Since(started).Seconds()*1000, strings.Join(keys, "  "))
	if len(cache.Present("session:7")) == 0 {
		d.Fatalf("session:7 was deleted")
	}
}
