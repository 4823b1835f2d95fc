package ddl

import (
	"crypto/sha256"
	"encoding/json"
	"reflect"
	"strings"
)

// A Pool lets tables with the same columns, such as those of tenants or shards, hold them only once.
type Pool map[[sha256.Size]byte][]Column

// Add takes a definition that is not in use yet, or nil.
func (p Pool) Add(t *Table) {
	if t == nil {
		return
	}
	text, _ := json.Marshal(t.Columns) // text and flags cannot fail
	digest := sha256.Sum256(text)
	if !reflect.DeepEqual(p[digest], t.Columns) { // JSON blurs text that is not UTF-8
		p[digest] = t.Columns
	}
	t.Columns = p[digest]
	t.Charset = strings.Clone(t.Charset) // which would keep the whole statement in memory
}
