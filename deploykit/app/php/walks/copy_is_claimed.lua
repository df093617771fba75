-- Gives 1 if a host owns the copy whose owner key is KEYS[1].
return redis.call('exists', KEYS[1])
