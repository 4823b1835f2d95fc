import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.RecordChangeEvent;
import io.debezium.engine.format.ChangeEventFormat;
import java.io.FileReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Pipeline;

/** Debezium's embedded engine with a pipelined Redis consumer. Records are never serialised. */
public final class Peer {
    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        settings.load(new FileReader(args[0]));
        Jedis redis = new Jedis(HostAndPort.from(args[1]));
        DebeziumEngine.ChangeConsumer<RecordChangeEvent<SourceRecord>> consumer = (events, committer) -> {
            List<String> keys = new ArrayList<>();
            for (RecordChangeEvent<SourceRecord> event : events) {
                if (event.record().key() instanceof Struct key && key.schema().field("id") != null) {
                    // MongoDB's ids come as Extended JSON.
                    Object id = key.get("id");
                    keys.add("item:" + (id instanceof String text ? digits(text) : id));
                }
            }
            try (Pipeline pipe = redis.pipelined()) {
                for (int from = 0; from < keys.size(); from += 512) {
                    pipe.unlink(keys.subList(from, Math.min(from + 512, keys.size())).toArray(String[]::new));
                }
            }
            if (!events.isEmpty()) {
                committer.markProcessed(events.get(events.size() - 1));
            }
            committer.markBatchFinished();
        };
        DebeziumEngine.create(ChangeEventFormat.of(Connect.class)).using(settings).notifying(consumer).build().run();
    }

    private static String digits(String text) {
        StringBuilder digits = new StringBuilder();
        text.chars().filter(Character::isDigit).forEach(digits::appendCodePoint);
        return digits.toString();
    }
}
