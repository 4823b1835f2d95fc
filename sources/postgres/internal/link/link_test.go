package link

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAMessageThatIsCutShortIsUnreadableOrEndsTheStream(t *testing.T) {
	const relation = "\x00\x00\x00\x07"
	for _, whole := range []string{
		"I" + relation + "N\x00\x01t\x00\x00\x00\x02ab",
		"U" + relation + "K\x00\x01nN\x00\x01t\x00\x00\x00\x01a",
		"D" + relation + "K\x00\x01t\x00\x00\x00\x01a",
		"R" + relation + "t\x00p\x00d\x00\x01\x01id\x00\x00\x00\x00\x17\xff\xff\xff\xff",
	} {
		for n := 1; n < len(whole); n++ {
			m, err := decodeData([]byte(whole)[:n:n])
			if n <= len(relation) {
				require.True(t, errors.Is(err, ErrUndecodable), "%q", whole[:n])
				continue
			}
			require.NoError(t, err)
			require.Equal(t, Unreadable{7, whole[0] == 'R', "the log has a change that cannot be read"}, m, "%q", whole[:n])
		}
		m, err := decodeData([]byte(whole))
		require.NoError(t, err)
		require.IsNotType(t, Unreadable{}, m)
	}
}
