# Prints users through Rails' cache store. Its arguments are the ports of MySQL and the cache, and the cache's type.
require "active_record"
require "active_support/all"

mysql, port, type = ARGV
ActiveRecord::Base.establish_connection(adapter: "mysql2", host: "127.0.0.1", port: mysql, username: "root", database: "shop", encoding: "utf8mb4")
cache =
  if type == "redis"
    ActiveSupport::Cache.lookup_store(:redis_cache_store, url: "redis://127.0.0.1:#{port}", namespace: "app")
  else
    ActiveSupport::Cache.lookup_store(:mem_cache_store, "127.0.0.1:#{port}", namespace: "app")
  end

class User < ActiveRecord::Base; end

User.find_each do |user|
  puts "id #{cache.fetch(["user", user.id]) { user.name }}"
  puts "handle #{cache.fetch(["handle", user.handle]) { user.name }}"
end
