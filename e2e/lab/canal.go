package lab

import (
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
)

// NativePasswords is the flag under which MySQL 8.4 has the only kind of login that Canal can use.
const NativePasswords = "--mysql-native-password=ON"

//go:embed Canal.java
var canalSource string

// quietLogback is needed because Logback prints everything, unless it is configured.
const quietLogback = `<configuration>
<appender name="out" class="ch.qos.logback.core.ConsoleAppender"><encoder><pattern>%level %logger %msg%n</pattern></encoder></appender>
<root level="warn"><appender-ref ref="out"/></root>
</configuration>`

// PrepareCanal notes the end of a server's log. Each call of launch starts a Canal there, with some flags for Java.
// The server needs NativePasswords. The settings are lines of Java properties:
//
//   - redis=ADDRESS has it delete the key item:ID for each inserted row.
//   - topic=NAME, with Canal's own settings for Kafka, has it send flat messages.
func PrepareCanal(t T, db *MySQL, settings string, flags ...string) (launch func() *Process) {
	t.Helper()
	const user = "canal"
	db.InSession("SET sql_log_bin = 0",
		fmt.Sprintf("CREATE USER IF NOT EXISTS %s IDENTIFIED WITH mysql_native_password BY '%s'", user, Password),
		"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO "+user)
	var file, offset, ignored string
	Must(t, db.DB.QueryRow("SHOW BINARY LOG STATUS").Scan(&file, &offset, &ignored, &ignored, &ignored))

	files := NewProcess(t)
	files.Write("logback.xml", quietLogback)
	properties := files.Write("canal.properties", fmt.Sprintf("port=%s\nuser=%s\npassword=%s\nfile=%s\noffset=%s\n%s", db.Port, user, Password, file, offset, settings))
	libraries := filepath.Join(Canal.Dir(t), "lib", "*")
	Output(t, exec.Command("javac", "-cp", libraries, files.Write("Canal.java", canalSource)))

	return func() *Process {
		p := NewProcess(t)
		p.Cmd = exec.Command("java", flags...)
		p.Cmd.Args = append(p.Cmd.Args, "-cp", files.Dir+":"+libraries, "Canal", properties)
		p.Launch()
		return p
	}
}
