package kafka

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestResumeNoticesLostRecords(t *testing.T) {
	for name, c := range map[string]struct {
		partition       int
		committed, next int64
		held            span
		lost            bool
	}{
		"at the first":            {0, 5, 5, span{5, 9}, false},
		"at the end":              {0, 9, 9, span{5, 9}, false},
		"expired":                 {0, 4, 5, span{5, 9}, true},
		"truncated":               {0, 10, 5, span{5, 9}, true},
		"recreated":               {0, -1, 0, span{0, 9}, true},
		"added partition":         {7, -1, 0, span{0, 9}, false},
		"added, and then expired": {7, -1, 5, span{5, 9}, true},
	} {
		next, lost := resume(c.partition, c.committed, c.held)
		require.Equal(t, []any{c.next, c.lost}, []any{next, lost != ""}, name)
	}
}
