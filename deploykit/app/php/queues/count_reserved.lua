-- The size of the set of reserved jobs KEYS[1].
return redis.call('zcard', KEYS[1])
