import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.core.RedisTemplate;

/** Prints users through Spring Cache and a default RedisTemplate. Its arguments are the ports of MySQL and Redis. */
public final class SpringApp {
    public interface Users {
        @Cacheable("users")
        String name(int id);
    }

    @EnableCaching
    public static final class Caching {}

    public static void main(String[] args) throws SQLException {
        Connection db = DriverManager.getConnection("jdbc:mysql://127.0.0.1:" + args[0] + "/shop?user=root");
        Users stored = id -> {
            try (ResultSet row = db.createStatement().executeQuery("SELECT name FROM users WHERE id = " + id)) {
                row.next();
                return row.getString(1);
            } catch (SQLException e) {
                throw new IllegalStateException(e);
            }
        };
        JedisConnectionFactory redis = new JedisConnectionFactory(new RedisStandaloneConfiguration("127.0.0.1", Integer.parseInt(args[1])));
        redis.afterPropertiesSet();
        RedisTemplate<String, String> template = new RedisTemplate<>();
        template.setConnectionFactory(redis);
        template.afterPropertiesSet();

        AnnotationConfigApplicationContext spring = new AnnotationConfigApplicationContext();
        spring.setClassLoader(SpringApp.class.getClassLoader());
        spring.register(Caching.class);
        spring.registerBean(CacheManager.class, () -> RedisCacheManager.create(redis));
        spring.registerBean(Users.class, () -> stored);
        spring.refresh();

        for (int id = 1; id <= 40; id++) {
            template.opsForValue().setIfAbsent("user:" + id, stored.name(id));
            template.opsForHash().putIfAbsent("names", String.valueOf(id), stored.name(id));
            System.out.println("cacheable " + spring.getBean(Users.class).name(id));
            System.out.println("value " + template.opsForValue().get("user:" + id));
            System.out.println("field " + template.opsForHash().get("names", String.valueOf(id)));
        }
        System.exit(0);
    }
}
