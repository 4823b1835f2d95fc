package lab

import (
	"fmt"
	"strings"
)

// StartConnect starts Kafka Connect with Debezium's connectors, each given by its name and its
// settings. The name starts those of its topics. It writes JSON, with schemas unless a connector says otherwise.
func StartConnect(t T, b *Broker, connectors map[string]string) *Process {
	t.Helper()
	p := NewProcess(t)
	files := []string{p.Write("connect.properties", fmt.Sprintf(`bootstrap.servers=%s
listeners=http://%s
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
offset.storage.file.filename=offsets
plugin.discovery=service_load
`, b.Addr, p.Addr))}
	for name, settings := range connectors {
		common := strings.ReplaceAll("name=NAME\ntopic.prefix=NAME\npoll.interval.ms=50\nschema.history.internal.file.filename=NAME.history\n", "NAME", name)
		files = append(files, p.Write(name+".properties", common+"schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory\n"+settings))
	}
	flags := []string{"-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "org.apache.kafka.connect.cli.ConnectStandalone"}
	p.Cmd = Debezium.Java(t, append(flags, files...)...)
	p.Start()
	return p
}
