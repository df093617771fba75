-- Gives {a hash of the next job, the newest reserved jobs with their scores, how many wait} of a queue.
-- KEYS: its list, its reserved set and its delayed set. ARGV: how many to give, and 1 if the hash is wanted.
--include queues/is_type.lua
local function is(n, kind) return redis.call('type', KEYS[n]).ok == kind end
local head = ARGV[2] == '1' and is(1, 'list') and redis.call('lindex', KEYS[1], 0)
local held = is(2, 'zset') and redis.call('zrange', KEYS[2], -ARGV[1], -1, 'withscores')
local waiting = (is(1, 'list') and redis.call('llen', KEYS[1]) or 0)
  + (is(3, 'zset') and redis.call('zcard', KEYS[3]) or 0)
return {head and redis.sha1hex(head) or '', held or {}, waiting}
