-- Deletes a copy's three keys, if its owner KEYS[3] still holds the token ARGV[1].
return redis.call('get', KEYS[3]) == ARGV[1] and redis.call('unlink', KEYS[1], KEYS[2], KEYS[3]) or 0
