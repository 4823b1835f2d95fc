import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Writes each value to partition 0 in a transaction of its own. Arguments: broker, topic, then "commit" or "abort" and a value, in turn. */
public class Transactional {
    public static void main(String[] args) {
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "transactional.id", args[1]);
        try (KafkaProducer<String, String> producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            for (int i = 2; i < args.length; i += 2) {
                ProducerRecord<String, String> record = new ProducerRecord<>(args[1], 0, null, args[i + 1]);
                record.headers().add("cache", "cache".getBytes());
                producer.beginTransaction();
                producer.send(record);
                producer.flush();
                if (args[i].equals("commit")) {
                    producer.commitTransaction();
                } else {
                    producer.abortTransaction();
                }
            }
        }
    }
}
