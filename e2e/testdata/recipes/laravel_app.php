<?php
// Prints users through Laravel's cache. Its arguments are the ports of MySQL and the cache, and the cache's type.
declare(strict_types=1);

require 'Illuminate/Cache/autoload.php';
require 'Illuminate/Redis/autoload.php';

use Illuminate\Cache\{MemcachedStore, RedisStore, Repository};
use Illuminate\Redis\RedisManager;

[, $mysql, $port, $type] = $argv;
$db = new PDO("mysql:host=127.0.0.1;port=$mysql;dbname=shop", 'root');
if ($type === 'redis') {
    $settings = ['options' => ['prefix' => 'laravel_database_'], 'cache' => ['host' => '127.0.0.1', 'port' => $port, 'database' => 1]];
    $cache = new Repository(new RedisStore(new RedisManager(null, 'phpredis', $settings), 'laravel_cache', 'cache'));
} else {
    $memcached = new Memcached();
    $memcached->addServer('127.0.0.1', (int) $port);
    $cache = new Repository(new MemcachedStore($memcached, 'laravel_cache'));
}

foreach ($db->query('SELECT id, team_id, name FROM users')->fetchAll(PDO::FETCH_OBJ) as $user) {
    $name = fn (): string => $user->name;
    $tags = ['users', "team.$user->team_id"];
    echo 'plain ', $cache->remember("user.$user->id", 3600, $name), "\n";
    echo 'tagged ', $cache->tags($tags)->remember("card.$user->id", 3600, $name), "\n";
    echo 'forever ', $cache->tags($tags)->rememberForever("badge.$user->id", $name), "\n";
}
