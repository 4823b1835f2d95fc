package cacheaside_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"

	"github.com/invalidator/invalidator/cacheaside"
)

type Product struct {
	Title string `json:"title"`
}

// These examples run with no server, which also shows what Get does when the
// cache is down: it loads.
func noServer(context.Context, string, string) (net.Conn, error) { return nil, errors.New("down") }

func Example() {
	client := redis.NewClient(&redis.Options{Addr: "redis:6379", Dialer: noServer, DialerRetries: 1, MaxRetries: -1})
	defer client.Close()
	products := cacheaside.New[Product](cacheaside.Redis(client), cacheaside.Options{TTL: time.Hour, RefreshAhead: 0.2})
	defer products.Close()

	product, err := products.Get(context.Background(), "product:42", func(context.Context) (Product, error) {
		return Product{Title: "Kettle"}, nil // SELECT ... on the primary
	})
	fmt.Println(product.Title, err)
	// Output: Kettle <nil>
}

func ExampleMemcached() {
	client := memcache.New("127.0.0.1:11211")
	client.DialContext = noServer
	products := cacheaside.New[Product](cacheaside.Memcached(client), cacheaside.Options{NotFoundTTL: 30 * time.Second})
	defer products.Close()

	_, err := products.Get(context.Background(), "product:404", func(context.Context) (Product, error) {
		return Product{}, cacheaside.ErrNotFound
	})
	fmt.Println(errors.Is(err, cacheaside.ErrNotFound))
	// Output: true
}

func ExampleLocal() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	client := redis.NewClient(&redis.Options{Addr: "redis:6379", Dialer: noServer, DialerRetries: 1, MaxRetries: -1})
	defer client.Close()
	local := cacheaside.NewLocal(client, "invalidations", 10_000) // the cache's notify
	go local.Run(ctx)
	products := cacheaside.New[Product](cacheaside.Redis(client), cacheaside.Options{
		Local:  local,
		Filter: cacheaside.NewFilter(client, "products", 1_000_000, 0.01),
	})
	defer products.Close()

	product, err := products.Get(ctx, "product:42", func(context.Context) (Product, error) { return Product{Title: "Kettle"}, nil })
	fmt.Println(product.Title, err)
	// Output: Kettle <nil>
}
