package glob

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnyCaseFitsEachCaseOfATextAndNoOtherText(t *testing.T) {
	for _, text := range []string{"Ann-7", "Zoë", "Привет", "a*[b]?\\", "名\xff"} {
		pattern := AnyCase(text)
		require.True(t, Match(pattern, text), text)
		if valid := strings.ToValidUTF8(text, ""); valid == text {
			require.True(t, Match(pattern, strings.ToUpper(text)) && Match(pattern, strings.ToLower(text)), text)
		}
		require.False(t, Match(pattern, text+"x") || Match(pattern, "x"+text[1:]), text)
	}
}
