-- The length of KEYS[1], or 0 if it is no list.
return redis.call('type', KEYS[1]).ok == 'list' and redis.call('llen', KEYS[1]) or 0
