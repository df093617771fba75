-- The bytes of the pause KEYS[1] as they are stored, or ''.
return redis.call('get', KEYS[1]) or ''
