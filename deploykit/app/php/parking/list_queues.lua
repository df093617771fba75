-- The members of KEYS[1], the set of the queues that have parked jobs.
return redis.call('smembers', KEYS[1])
