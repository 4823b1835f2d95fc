// Command record replaces the recordings of database servers that the tests without servers play.
package main

import (
	"flag"
	"fmt"
	"os/exec"
	"regexp"
	"sync"
	"sync/atomic"

	"github.com/invalidator/invalidator/e2e/lab"
)

// A take is one test, which gets a new server.
type take struct {
	pkg, test string
	start     func(lab.T) (address string)
}

func mysql(program lab.Program, flags ...string) func(lab.T) string {
	return func(t lab.T) string { return lab.StartMySQL(t, program, flags...).Addr }
}

func postgres(t lab.T) string {
	return lab.StartPostgres(t, lab.PostgreSQL, "autovacuum=off").Addr // so that only the test writes to the log
}

func takes() []take {
	recommended := mysql(lab.MySQL84, lab.MySQL84.Recommended()...)
	all := []take{
		{"./sources", "TestPgoutputLosesNothingWhereverItIsCut", postgres},
		{"./sources", "TestPgoutputSpellsValuesAsAQueryDoes", postgres},
		{"./sources", "TestWhatPgoutputDoesNotShowIsAGap", postgres},
	}
	for _, test := range []string{"TestRunDeletes", "TestTailShows", "TestCheckAuditKeysAndPurge", "TestInitWrites"} {
		all = append(all,
			take{"./cmd/invalidator", test + "/^mysql$", recommended},
			take{"./cmd/invalidator", test + "/^postgres$", postgres})
	}
	for _, test := range []string{"TestTheBinlogLosesNothingWhereverItIsCut", "TestTheBinlogSpellsValuesAsAQueryDoes", "TestWhatTheBinlogDoesNotShowIsReadOrAGap"} {
		all = append(all,
			take{"./sources", test + "/^mysql$", recommended},
			take{"./sources", test + "/^mysql-stock$", mysql(lab.MySQL84)},
			take{"./sources", test + "/^mariadb$", mysql(lab.MariaDB)})
	}
	return all
}

func main() {
	only := flag.String("run", "", "record only the tests that fit this regular `expression`")
	flag.Parse()
	s := lab.NewSession()
	wanted, err := regexp.Compile(*only)
	lab.Must(s, err)
	var recording sync.WaitGroup
	var failed atomic.Bool
	slots := make(chan struct{}, 4) // a recording mostly waits
	for _, take := range takes() {
		if !wanted.MatchString(take.test) {
			continue
		}
		slots <- struct{}{}
		cmd := exec.Command("go", "test", take.pkg, "-count=1", "-run", take.test, "-record", take.start(s))
		cmd.Dir = lab.Root(s)
		recording.Go(func() {
			defer func() { <-slots }()
			out, err := cmd.CombinedOutput()
			fmt.Printf("%s: %s", take.test, out)
			if err != nil {
				failed.Store(true)
			}
		})
	}
	recording.Wait()
	if failed.Load() {
		s.Exit(1)
	}
	s.Exit(0)
}
