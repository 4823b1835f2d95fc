package cacheaside

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/redis/go-redis/v9"
)

// A Filter is a Bloom filter in a plain Redis bitmap, for keys whose rows cannot
// exist. The application must Add a key before it inserts the row. A filter that
// is missing or half built lets every key pass.
//
// Its state lies within the bitmap, so that an eviction takes both or neither: a
// byte that says that it is whole, and eight that name the Build under way.
type Filter struct {
	client redis.UniversalClient
	key    string
	bits   uint64
	hashes int
}

const headerBits = 72

// NewFilter returns the filter of that name, sized for so many keys with a share
// of false positives such as 0.01. Filters of other sizes lie under other Redis keys.
func NewFilter(client redis.UniversalClient, name string, keys int, falsePositives float64) *Filter {
	insist(client != nil, "the client is nil")
	hashes := min(max(math.Ceil(-math.Log2(max(falsePositives, 1e-9))), 1), 30)
	f := &Filter{client: client, hashes: int(hashes), bits: uint64(min(float64(max(keys, 1))*hashes/math.Ln2+1, 1<<32-headerBits))}
	f.key = fmt.Sprintf("%s:v1:%d:%d", name, f.bits, f.hashes)
	return f
}

// operations appends one BITFIELD operation for each bit of a key.
func (f *Filter) operations(args []any, key, verb string, value ...any) []any {
	digest := sha256.Sum256([]byte(key))
	start := binary.BigEndian.Uint64(digest[:])
	step := binary.BigEndian.Uint64(digest[8:])
	for i := range uint64(f.hashes) {
		args = append(append(args, verb, "u1", headerBits+(start+i*step)%f.bits), value...)
	}
	return args
}

// Add notes keys whose rows are about to be inserted. If it fails, do not insert them.
func (f *Filter) Add(ctx context.Context, keys ...string) error {
	var args []any
	for _, key := range keys {
		args = f.operations(args, key, "SET", 1)
	}
	return f.client.BitField(ctx, f.key, args...).Err()
}

var finishScript = redis.NewScript(`
if redis.call("GETRANGE", KEYS[1], 1, 8) ~= ARGV[1] then return 0 end
redis.call("SETBIT", KEYS[1], 0, 1)
return 1`)

// Build adds the key of every row, and then marks the filter as whole. It may run
// beside calls to Add. Existing must begin its query only when it is iterated, and
// see every insert that was under way before.
func (f *Filter) Build(ctx context.Context, existing iter.Seq2[string, error]) error {
	token := rand.Text()[:8]
	if err := f.client.SetRange(ctx, f.key, 1, token).Err(); err != nil {
		return err
	}
	var batch []string
	for key, err := range existing {
		batch = append(batch, key)
		if err == nil && len(batch) == 500 {
			err = f.Add(ctx, batch...)
			batch = nil
		}
		if err != nil {
			return err
		}
	}
	if err := f.Add(ctx, batch...); err != nil {
		return err
	}
	whole, err := finishScript.Run(ctx, f.client, []string{f.key}, token).Bool()
	if err == nil && !whole {
		err = errors.New("the filter was evicted meanwhile, or another Build has begun")
	}
	return err
}

func (f *Filter) mayHold(ctx context.Context, key string) (bool, error) {
	bits, err := f.client.BitField(ctx, f.key, f.operations([]any{"GET", "u1", 0}, key, "GET")...).Result()
	return err != nil || bits[0] == 0 || !slices.Contains(bits, 0), err
}
