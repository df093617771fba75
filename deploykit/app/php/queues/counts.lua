-- Gives {pending, delayed, reserved, overdue, the first job} of a queue.
-- KEYS: its list, its delayed set and its reserved set. ARGV[1] is the time.
--include queues/is_type.lua
local function is(n, kind) return redis.call('type', KEYS[n]).ok == kind end
local head = is(1, 'list') and redis.call('lindex', KEYS[1], 0) or ''
if head == '1' and KEYS[1]:sub(-7) == ':notify' then head = '' end
return {
  head ~= '' and redis.call('llen', KEYS[1]) or 0,
  is(2, 'zset') and redis.call('zcard', KEYS[2]) or 0,
  is(3, 'zset') and redis.call('zcard', KEYS[3]) or 0,
  is(3, 'zset') and redis.call('zcount', KEYS[3], '-inf', ARGV[1]) or 0,
  head,
}
