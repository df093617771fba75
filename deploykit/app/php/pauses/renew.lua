-- Gives the pause KEYS[1] another ARGV[2] milliseconds, if it still holds ARGV[1].
return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('pexpire', KEYS[1], ARGV[2]) or 0
