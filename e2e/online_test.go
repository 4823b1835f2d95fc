//go:build e2e

package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

func TestACutOverOfPtOnlineSchemaChangeIsJudgedAsItsAlter(t *testing.T) {
	t.Parallel()
	// The tool refuses drop_swap on any version from 8, and Perl's driver does not find the plug-in for MySQL's newer passwords.
	flags := map[string]string{"rebuild_constraints": "--default-authentication-plugin=mysql_native_password", "drop_swap": "--version=5.7.44-MariaDB"}
	for method, server := range map[string]lab.Program{"rebuild_constraints": lab.MySQL80, "drop_swap": lab.MariaDB} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			db, cache := lab.StartMySQL(t, server, server.Recommended(flags[method])...), lab.StartRedis(t, lab.Redis)
			db.Exec(`CREATE USER tool@localhost; GRANT ALL ON *.* TO tool@localhost;
				CREATE TABLE p (id INT PRIMARY KEY, n INT DEFAULT 0, price DECIMAL(6, 2) DEFAULT 1.25)`)
			withChildren(db, cache, 3000)
			w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: p, table: p, keys: ["p:{id}"]}, {name: c, table: c, keys: ["c:{id}"]}]`))
			alter := func(clause string) {
				cmd := lab.Percona.Command(t, "pt-online-schema-change", "--execute", "--no-version-check", "--recursion-method=none", "--chunk-size=500", "--sleep=0.1",
					"--alter-foreign-keys-method", method, "--alter", clause, "u=tool,D=t,t=p,S="+db.Path("socket"))
				perl, _ := filepath.Glob(lab.Percona.Dir(t) + "/usr/lib/*/perl5/*")
				cmd.Env = append(cmd.Environ(), "PERL5LIB="+strings.Join(append(perl, lab.Percona.Dir(t)+"/usr/share/perl5"), string(os.PathListSeparator)))
				lab.Output(t, cmd)
			}

			ctx, stop := context.WithCancel(t.Context())
			var writing sync.WaitGroup
			var written []string
			writing.Go(func() {
				for id := 1; ctx.Err() == nil && id < 3000; id++ {
					if _, err := db.DB.Exec("UPDATE p SET n = 1 WHERE id = ?", id); err == nil { // for a moment, there may be no table
						written = append(written, keysP(id, id)...)
					}
					time.Sleep(10 * time.Millisecond)
				}
			})
			alter("ADD INDEX (n), MODIFY n BIGINT")
			stop()
			writing.Wait()
			require.NotEmpty(t, written)
			require.Empty(t, w.settle().DeadLetters)
			require.Empty(t, cache.Present(written...))
			kept(t, cache, "p:3000")

			cache.Fill("c:3000")
			db.Exec("DELETE FROM p WHERE id = 3000")
			gone(t, cache, "c:3000")
			alter("MODIFY price DECIMAL(6, 1)")
			require.Contains(t, w.parked("alter")[0].Reason, "price")
		})
	}
}
