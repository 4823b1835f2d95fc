import com.alibaba.otter.canal.common.alarm.LogAlarmHandler;
import com.alibaba.otter.canal.connector.core.producer.MQDestination;
import com.alibaba.otter.canal.connector.core.util.Callback;
import com.alibaba.otter.canal.connector.kafka.producer.CanalKafkaProducer;
import com.alibaba.otter.canal.filter.aviater.AviaterRegexFilter;
import com.alibaba.otter.canal.instance.core.AbstractCanalInstance;
import com.alibaba.otter.canal.meta.MemoryMetaManager;
import com.alibaba.otter.canal.parse.ha.HeartBeatHAController;
import com.alibaba.otter.canal.parse.inbound.mysql.MysqlEventParser;
import com.alibaba.otter.canal.parse.index.MemoryLogPositionManager;
import com.alibaba.otter.canal.parse.support.AuthenticationInfo;
import com.alibaba.otter.canal.protocol.CanalEntry;
import com.alibaba.otter.canal.protocol.ClientIdentity;
import com.alibaba.otter.canal.protocol.Message;
import com.alibaba.otter.canal.protocol.position.EntryPosition;
import com.alibaba.otter.canal.server.embedded.CanalServerWithEmbedded;
import com.alibaba.otter.canal.sink.entry.EntryEventSink;
import com.alibaba.otter.canal.store.memory.MemoryEventStoreWithBuffer;
import java.io.FileReader;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.TimeUnit;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Pipeline;

/** Canal's embedded server, which sends its changes to a topic or deletes their keys. Its one argument is a file of settings. */
public final class Canal extends AbstractCanalInstance {
    private static final int BATCH = 4096;

    private interface Outlet {
        void take(Message changes) throws Exception;
    }

    private Canal(Properties settings) {
        destination = "lab";
        metaManager = new MemoryMetaManager();
        alarmHandler = new LogAlarmHandler();

        MemoryEventStoreWithBuffer store = new MemoryEventStoreWithBuffer();
        store.setRaw(false); // the entries stay in this process, so they need not be serialised
        eventStore = store;

        EntryEventSink sink = new EntryEventSink();
        sink.setEventStore(store);
        eventSink = sink;

        InetSocketAddress address = new InetSocketAddress("127.0.0.1", Integer.parseInt(settings.getProperty("port")));
        MysqlEventParser parser = new MysqlEventParser();
        parser.setDestination(destination);
        parser.setSlaveId(4244);
        parser.setMasterInfo(new AuthenticationInfo(address, settings.getProperty("user"), settings.getProperty("password")));
        // Without a position Canal asks SHOW MASTER STATUS, which MySQL 8.4 no longer has.
        parser.setMasterPosition(new EntryPosition(settings.getProperty("file"), Long.valueOf(settings.getProperty("offset"))));
        parser.setHaController(new HeartBeatHAController());
        parser.setLogPositionManager(new MemoryLogPositionManager());
        parser.setEventFilter(new AviaterRegexFilter("t\\..*"));
        parser.setFieldFilter(settings.getProperty("fields", ""));
        parser.setParallel(true);
        parser.setEventSink(sink);
        eventParser = parser;
    }

    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        settings.load(new FileReader(args[0]));
        Outlet outlet = settings.containsKey("redis") ? toRedis(settings) : toTopic(settings);

        CanalServerWithEmbedded server = CanalServerWithEmbedded.instance();
        ClientIdentity client = new ClientIdentity("lab", (short) 1001);
        server.setCanalInstanceGenerator(name -> new Canal(settings));
        server.start();
        server.start(client.getDestination());
        server.subscribe(client);
        while (true) {
            Message changes = server.getWithoutAck(client, BATCH, 1L, TimeUnit.MILLISECONDS);
            if (changes.getId() != -1) {
                outlet.take(changes);
                server.ack(client, changes.getId());
            }
        }
    }

    /** Deletes item:ID for each inserted row, whose first column is its id. */
    private static Outlet toRedis(Properties settings) {
        Jedis redis = new Jedis(HostAndPort.from(settings.getProperty("redis")));
        return changes -> {
            List<String> keys = new ArrayList<>();
            for (CanalEntry.Entry entry : changes.getEntries()) {
                if (entry.getEntryType() != CanalEntry.EntryType.ROWDATA) {
                    continue;
                }
                for (CanalEntry.RowData row : CanalEntry.RowChange.parseFrom(entry.getStoreValue()).getRowDatasList()) {
                    keys.add("item:" + row.getAfterColumns(0).getValue());
                }
            }
            try (Pipeline pipe = redis.pipelined()) {
                for (int from = 0; from < keys.size(); from += 512) {
                    pipe.unlink(keys.subList(from, Math.min(from + 512, keys.size())).toArray(String[]::new));
                }
            }
        };
    }

    /** Sends flat messages with Canal's own producer. */
    private static Outlet toTopic(Properties settings) {
        CanalKafkaProducer producer = new CanalKafkaProducer();
        producer.init(settings);
        MQDestination topic = new MQDestination();
        topic.setCanalDestination("lab");
        topic.setTopic(settings.getProperty("topic"));
        topic.setPartition(0);
        Callback outcome = new Callback() {
            @Override
            public void commit() {}

            @Override
            public void rollback() {
                System.exit(1);
            }
        };
        return changes -> producer.send(topic, changes, outcome);
    }
}
