package server

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAPrivilegeCountsOnlyWhereItSurelyHolds(t *testing.T) {
	for lines, want := range map[string]bool{
		"GRANT SELECT, TRIGGER ON `my_shop`.* TO `u`@`%`":                             true,
		"GRANT ALL PRIVILEGES ON *.* TO `u`@`%`":                                      true,
		"GRANT TRIGGER ON \"my\\_%\".* TO \"u\"@\"%\"":                                true,
		"GRANT SELECT ON *.* TO `u`@`%`":                                              false,
		"GRANT TRIGGER ON `my_shop`.`orders` TO `u`@`%`":                              false,
		"GRANT `TRIGGER`@`%` TO `u`@`%`":                                              false,
		"GRANT TRIGGER ON *.* TO `u`@`%`\nREVOKE TRIGGER ON `my_shop`.* FROM `u`@`%`": false,
		"GRANT TRIGGER ON `my%`.* TO `u`@`%`\nGRANT SELECT ON `my_shop`.* TO `u`@`%`": false,
	} {
		var all Grants
		for line := range strings.Lines(lines) {
			if g, ok := readGrant(line); ok {
				all = append(all, g)
			}
		}
		assert.Equal(t, want, all.Allow("TRIGGER", "my_shop"), lines)
	}
}
