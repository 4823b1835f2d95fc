<?php
// Prints posts through WordPress. Its arguments are the ports of MySQL and the cache, the cache's type, and
// where WordPress lies. The class below stands in for the plug-ins: it has their keys, and none of their code.
[, $mysql, $port, $type, $root] = $argv;
define('ABSPATH', "$root/");
define('WP_CONTENT_DIR', sys_get_temp_dir() . '/no-content');
define('DB_HOST', "127.0.0.1:$mysql");
define('DB_NAME', 'shop');
define('DB_USER', 'root');
define('DB_PASSWORD', '');
define('DB_CHARSET', 'utf8mb4');
define('WP_HTTP_BLOCK_EXTERNAL', true);
define('DISABLE_WP_CRON', true);
define('WP_SITEURL', 'http://blog.invalid');
define('WP_INSTALLING', true);
$table_prefix = 'wp_';
$wp_filter = ['pre_http_request' => [10 => [['function' => fn (): WP_Error => new WP_Error('offline'), 'accepted_args' => 0]]]];

function wp_mail(): bool
{
    return true;
}

require ABSPATH . 'wp-settings.php';
require ABSPATH . 'wp-admin/includes/upgrade.php';

if (!is_blog_installed()) {
    wp_install('Old blog', 'admin', 'admin@example.com', false);
    add_option('banner', 'Old banner', '', 'no');
    for ($n = 1; $n <= 40; $n++) {
        $about = 'Old ' . substr(md5("$n"), 0, 9);
        wp_insert_post(['post_title' => "$about title", 'post_status' => 'publish', 'meta_input' => ['mood' => "$about mood"]]);
    }
}
wp_installing(false);

final class PersistentCache extends WP_Object_Cache
{
    public function __construct(private Redis|Memcached $server, private string $prefix)
    {
        parent::__construct();
    }

    private function key(int|string $key, string $group): string
    {
        return str_replace(' ', '', "$this->prefix:$group:$key");
    }

    public function get($key, $group = 'default', $force = false, &$found = null): mixed
    {
        $stored = $this->server->get($this->key($key, $group));
        $found = $stored !== false;
        return $found ? unserialize($stored) : false;
    }

    public function set($key, $data, $group = 'default', $expire = 0): bool
    {
        return $this->server->set($this->key($key, $group), serialize($data));
    }
}

if ($type === 'redis') {
    $server = new Redis();
    $server->connect('127.0.0.1', (int) $port);
    $wp_object_cache = new PersistentCache($server, 'wp');
} else {
    $server = new Memcached();
    $server->addServer('127.0.0.1', (int) $port);
    $server->setOption(Memcached::OPT_COMPRESSION, false);
    $server->add('_:wp_:WP_Object_Cache:flush_number', (int) (microtime(true) * 1e6));
    $wp_object_cache = new PersistentCache($server, $server->get('_:wp_:WP_Object_Cache:flush_number') . ':wp_');
}

echo 'options ', get_option('blogname'), "\noption ", get_option('banner'), "\n";
foreach (get_posts(['numberposts' => -1, 'meta_key' => 'mood']) as $post) {
    echo 'post ', get_post($post->ID)->post_title, "\nmeta ", get_post_meta($post->ID, 'mood', true), "\n";
}
echo 'query ', get_posts(['title' => 'New ' . substr(md5('1'), 0, 9) . ' title']) ? 'New' : 'Old', "\n";
