-- What the server that holds KEYS[1] says of its memory and its process.
return redis.call('info', 'memory') .. redis.call('info', 'server')
