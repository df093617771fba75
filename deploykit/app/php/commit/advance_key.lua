-- Moves the record KEYS[1] to another state, and gives the state that it is in.
-- ARGV: the host that asks, the states that it may move from, the new state, the seconds of a claim or ''.
local clock = redis.call('time')
local now, host, to = clock[1] + clock[2] / 1e6, ARGV[1], ARGV[3]
local record = cjson.decode(redis.call('get', KEYS[1]) or '{"state": "missing"}')
local claimed = record.host and record.host ~= host and record.expires > now
if claimed or not string.find(ARGV[2], record.state, 1, true) then return record.state end
record = {format = 1, state = to}
if ARGV[4] ~= '' then record.host, record.expires = host, now + ARGV[4] end
redis.call('del', KEYS[1]) -- a full server lets a script go on once it has begun to write
redis.call('set', KEYS[1], cjson.encode(record), 'ex', 30 * 86400)
return to
