-- A hash and the score of the first jobs in the reserved set KEYS[1] that last until ARGV[1] or later.
local held = redis.call('zrangebyscore', KEYS[1], ARGV[1], '+inf', 'withscores', 'limit', 0, 200)
for i = 1, #held, 2 do held[i] = redis.sha1hex(held[i]) end
return held
