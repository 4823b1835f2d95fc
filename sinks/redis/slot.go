package redis

import (
	"context"
	"strconv"
	"sync"

	goredis "github.com/redis/go-redis/v9"
)

const slots = 16384

// slotTags holds, for each slot, a number whose digits Redis Cluster puts there.
var slotTags = sync.OnceValue(func() *[slots]int32 {
	var tags [slots]int32
	for n, left := int32(1), slots; left > 0; n++ {
		if slot := crc16(strconv.Itoa(int(n))) % slots; tags[slot] == 0 {
			tags[slot] = n
			left--
		}
	}
	return &tags
})

// crc16 is the XMODEM checksum, by which a cluster places keys.
func crc16(text string) (sum uint16) {
	for _, b := range []byte(text) {
		sum ^= uint16(b) << 8
		for range 8 {
			sum = sum<<1 ^ 0x1021*(sum>>15)
		}
	}
	return sum
}

// tagsOf returns, for each primary of a cluster, what puts a key in one of its slots. A replica
// that takes over gets the same. It is among the last, since a reshard moves the first.
func tagsOf(ctx context.Context, cluster *goredis.ClusterClient, primaries int) map[string]string {
	tags := map[string]string{}
	for _, step := range []int{128, 1} { // the first round finds nearly every node
		for slot := slots - 1; slot >= 0 && cluster != nil && len(tags) < primaries; slot -= step {
			tag := "{" + strconv.Itoa(int(slotTags()[slot])) + "}"
			c, err := cluster.MasterForKey(ctx, tag)
			if err != nil {
				return tags
			}
			if tags[c.Options().Addr] == "" {
				tags[c.Options().Addr] = tag
			}
		}
	}
	return tags
}
