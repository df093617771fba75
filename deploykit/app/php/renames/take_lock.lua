-- Deletes the lock KEYS[1], and gives {the milliseconds that it had left, its value}.
local found = {redis.call('pttl', KEYS[1]), redis.call('get', KEYS[1]) or ''}
redis.call('del', KEYS[1])
return found
