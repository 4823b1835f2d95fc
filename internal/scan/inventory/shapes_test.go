package inventory

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sinks"
)

func shapesOf(keys ...string) map[string]int64 {
	var shapes Shapes
	for _, key := range keys {
		shapes.Add(sinks.Entry{Key: key})
	}
	counts := map[string]int64{}
	for _, g := range shapes.Groups() {
		counts[g.Shape] = g.Keys
	}
	return counts
}

func TestSessionsAreOneShapeHoweverTheyAreSpelt(t *testing.T) {
	const lower, upper, digits = "abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789"
	random := rand.New(rand.NewPCG(1, 1))
	for _, prefix := range []string{"session:", "sess_", ":1:django.contrib.sessions.cache", "PHPREDIS_SESSION:", "laravel:"} {
		for _, alphabet := range []string{lower + digits, lower + upper + digits, lower + upper + digits + "-_", digits + "abcdef"} {
			for _, count := range []int{10, 500} {
				keys := make([]string, count)
				for i := range keys {
					keys[i] = prefix
					for range 32 {
						keys[i] += string(alphabet[random.IntN(len(alphabet))])
					}
				}
				require.Len(t, shapesOf(keys...), 1, "%s %s", prefix, alphabet)
			}
		}
	}
}

func TestKindsOfKeyStayApartAndKeepWhatIsTheSameInAll(t *testing.T) {
	keys := []string{":1:menu", ":1:getUserProfileByName", "sys_config:sys.index.skin", "sys_config:sys.user.password", "sys_config:sys.account.captcha"}
	want := map[string]int64{":1:menu": 1, ":1:getUserProfileByName": 1, "sys_config:*": 3, ":1:dwf:5.0.0:flag:<n>": 20}
	for id := range 20 {
		keys = append(keys, fmt.Sprint(":1:dwf:5.0.0:flag:", id))
		for kind := range 40 {
			name := fmt.Sprintf("app:%c%c:", 'a'+kind/26, 'a'+kind%26)
			keys = append(keys, fmt.Sprint(name, id))
			want[name+"<n>"]++
		}
	}
	require.Equal(t, want, shapesOf(keys...))
}
