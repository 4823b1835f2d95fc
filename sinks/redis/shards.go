package redis

import (
	"net"
	"slices"
	"strconv"
)

// One address may have shards behind it, each of which can fail over by itself. There a marker is stored in
// many copies, so that each shard gets some: with 8 shards, one has none by a chance of 1 in 600.
const copies = 64

// mayHaveShards reports whether the INFO of an address is not plainly that of one server which listens there.
func (i info) mayHaveShards(address string) bool {
	_, port, _ := net.SplitHostPort(address) // it has been dialled
	_, isProgram := i["executable"]
	return i["tcp_port"] != port || !isProgram || i["cluster_enabled"] == "1"
}

// markerKeys returns the keys that hold a marker. The first is the one that every server gets.
func (c *probeConn) markerKeys(name string) []string {
	keys := []string{name + c.tag}
	for n := 1; n < copies && c.sharded; n++ {
		keys = append(keys, name+"."+strconv.Itoa(n))
	}
	return keys
}

// distinct returns the different values of a marker's copies, given one for each copy that could be read. It
// leaves out the empty one unless some shard has lost its copies: a single copy that is missing may have
// been evicted, and a single one that is there is from before the address was taken to have shards.
func distinct(values []string) []string {
	read := len(values)
	values = slices.DeleteFunc(values, func(value string) bool { return value == "" })
	if missing := read - len(values); missing > 1 && len(values) > 1 {
		values = append(values, "")
	}
	slices.Sort(values)
	return slices.Compact(values)
}
