import java.time.Duration;
import java.util.Optional;
import java.util.Scanner;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;
import tools.jackson.databind.ObjectMapper;

/** Reads a key for each line of input through the recipe, and asks its input for each row that it loads. */
public final class Reader {
    public static void main(String[] args) {
        JedisConnectionFactory redis = new JedisConnectionFactory(new RedisStandaloneConfiguration("127.0.0.1", Integer.parseInt(args[0])));
        redis.afterPropertiesSet();
        LeasedCache cache = new LeasedCache(new StringRedisTemplate(redis), new ObjectMapper(), Duration.ofMinutes(10), Duration.ofMinutes(10));
        Scanner input = new Scanner(System.in);
        while (input.hasNextLine()) {
            System.out.println("got " + cache.get(input.nextLine(), String.class, () -> {
                System.out.println("loading");
                return Optional.of(input.nextLine()).filter(row -> !row.isEmpty());
            }).orElse("nothing"));
        }
        System.exit(0);
    }
}
