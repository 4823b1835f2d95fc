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
			m, err := new(Link).decodeData([]byte(whole)[:n:n])
			if n <= len(relation) {
				require.True(t, errors.Is(err, ErrUndecodable), "%q", whole[:n])
				continue
			}
			require.NoError(t, err)
			require.Equal(t, Unreadable{7, whole[0] == 'R', "the log has a change that cannot be read"}, m, "%q", whole[:n])
		}
		m, err := new(Link).decodeData([]byte(whole))
		require.NoError(t, err)
		require.IsNotType(t, Unreadable{}, m)
	}
}

func TestEachKindOfChangeHasItsRowsAndNoneOfTheLast(t *testing.T) {
	const relation = "\x00\x00\x00\x07"
	text := func(s string) Cell { return Cell{DataType: 't', Data: []byte(s)} }
	unreadable := Unreadable{Relation: 7, Reason: "the log has a change that cannot be read"}
	var l Link
	for _, c := range []struct {
		message string
		want    any
	}{
		{"U" + relation + "O\x00\x02t\x00\x00\x00\x01anN\x00\x02ut\x00\x00\x00\x00",
			&Change{Relation: 7, Whole: true, Old: []Cell{text("a"), {DataType: 'n'}}, New: []Cell{{DataType: 'u'}, text("")}}},
		{"U" + relation + "N\x00\x01t\x00\x00\x00\x01b", &Change{Relation: 7, New: []Cell{text("b")}}},
		{"D" + relation + "K\x00\x01t\x00\x00\x00\x01c", &Change{Relation: 7, Old: []Cell{text("c")}}},
		{"I" + relation + "N\x00\x00", &Change{Relation: 7, Insert: true, New: []Cell{}}},
		{"I" + relation + "K\x00\x00", unreadable},
		{"D" + relation + "N\x00\x00", unreadable},
		{"I" + relation + "N\x00\x01t\xff\xff\xff\xffa", unreadable},
		{"I" + relation + "N\x00\x01t\x00\x00\x00\x02a", unreadable},
	} {
		roomy := append(make([]byte, 0, 100), c.message...) // as in the buffer of a connection
		m, err := l.decodeData(roomy)
		require.NoError(t, err)
		require.Equal(t, c.want, m, "%q", c.message)
	}
}
