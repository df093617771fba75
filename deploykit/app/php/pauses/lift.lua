-- Deletes the pause KEYS[1], if it still holds ARGV[1]. Gives 1 if it did.
return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('del', KEYS[1]) or 0
