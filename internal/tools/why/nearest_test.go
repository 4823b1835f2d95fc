package why

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/invalidator/invalidator/internal/testbed"
)

func TestASlipIsToldFromAnotherKindOfKey(t *testing.T) {
	cfg := testbed.Config(t, `version: 1
caches: {cache: {type: redis, addresses: "cache:1", prefix: "shop:"}}
sources: {db: {type: mysql, address: "db:1", user: u, database: t}}
rules:
  - {name: orders, table: orders, keys: ["order:{id}"]}
  - {name: users, table: users, keys: ["user:{id}:profile"]}
`)
	for key, rule := range map[string]string{
		"shop:Order:7": "orders", "shop:orders:7": "orders", "shop:oredr:7": "orders", "shop:order_7": "orders", "shop:order::7": "orders", "shop:order:007": "orders", "order:7": "orders",
		"shop:user:7:profil": "users", "shop:user::7:profile": "users",
		"shop:order:7:items": "", "shop:user:7": "", "shop:session:7": "", "shop:cart:7": "", "": "",
	} {
		near := nearestTemplates(cfg, "cache", key)[0]
		assert.Equal(t, rule != "", near.isSlip(), key)
		if rule != "" {
			assert.Equal(t, rule, near.Rule, key)
		}
	}
}
