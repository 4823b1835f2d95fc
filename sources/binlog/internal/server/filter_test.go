package server

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sources"
)

func TestFiltersAreJudgedAsTheServerJudgesThem(t *testing.T) {
	for settings, passes := range map[string]bool{
		"": true, "do_db=a,shop": true, "do_db=shops": false, "ignore_db=shop": false, "do_db=shop ignore_db=shop": true,
		"do_table=shop.order_lines": true, "do_table=shop.other": false, "ignore_table=shop.order_lines": false, "ignore_table=shop.other": true,
		"wild_do_table=sh%.%": true, "wild_do_table=other.%": false, `wild_ignore_table=%.order\_l_nes`: false, `wild_ignore_table=shop.orde\_%`: true,
		"do_table=shop.order_lines wild_ignore_table=%.%": true, "ignore_table=shop.order_lines wild_do_table=%.%": false,
		"rewrite_db=(a,b),(shop,copy)": false, "rewrite_db=(live,shop)": true, "rewrite_db=a->b,shop->copy": false, "rewrite_db=live->shop": true,
	} {
		f := filter{}
		for setting := range strings.FieldsSeq(settings) {
			name, value, _ := strings.Cut(setting, "=")
			f["replicate_"+name] = value
		}
		require.Equal(t, passes, f.passes(sources.Table{DB: "shop", Name: "order_lines"}), settings)
	}
}
