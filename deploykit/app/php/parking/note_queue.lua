-- Adds the queue ARGV[1] to KEYS[1], the set of those that have parked jobs.
return redis.call('sadd', KEYS[1], ARGV[1])
