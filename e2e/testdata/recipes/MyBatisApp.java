import org.apache.ibatis.annotations.CacheNamespace;
import org.apache.ibatis.annotations.Select;
import org.apache.ibatis.datasource.unpooled.UnpooledDataSource;
import org.apache.ibatis.mapping.Environment;
import org.apache.ibatis.session.Configuration;
import org.apache.ibatis.session.SqlSession;
import org.apache.ibatis.session.SqlSessionFactoryBuilder;
import org.apache.ibatis.transaction.jdbc.JdbcTransactionFactory;
import org.mybatis.caches.redis.RedisCache;

/** Prints users through MyBatis's second-level cache. Its argument is the port of MySQL; redis.properties has that of Redis. */
public class MyBatisApp {
    public static void main(String[] args) {
        var database = new UnpooledDataSource("com.mysql.cj.jdbc.Driver", "jdbc:mysql://127.0.0.1:" + args[0] + "/shop", "root", "");
        var configuration = new Configuration(new Environment("shop", new JdbcTransactionFactory(), database));
        configuration.addMapper(UserMapper.class);
        try (SqlSession session = new SqlSessionFactoryBuilder().build(configuration).openSession()) {
            for (int id = 1; id <= 40; id++) {
                System.out.println(session.getMapper(UserMapper.class).name(id));
            }
        }
        System.exit(0);
    }
}

@CacheNamespace(implementation = RedisCache.class)
interface UserMapper {
    @Select("SELECT name FROM users WHERE id = #{id}")
    String name(int id);
}
