-- Sets the pause KEYS[1] to ARGV[1] for ARGV[2] milliseconds, unless it is set. Gives 1 if it did.
return redis.call('set', KEYS[1], ARGV[1], 'nx', 'px', ARGV[2]) and 1 or 0
