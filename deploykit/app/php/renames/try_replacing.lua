-- Replaces an item of a list of our own, KEYS[1], which expires if the script fails half way.
redis.call('rpush', KEYS[1], 1)
redis.call('pexpire', KEYS[1], 1000)
redis.call('lset', KEYS[1], 0, 1)
return redis.call('del', KEYS[1])
