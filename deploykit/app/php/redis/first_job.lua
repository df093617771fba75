-- The first job of the list or the sorted set KEYS[1], or ''.
local kind = redis.call('type', KEYS[1]).ok
return kind == 'list' and redis.call('lindex', KEYS[1], 0)
  or kind == 'zset' and redis.call('zrange', KEYS[1], 0, 0)[1]
  or ''
