-- The type of KEYS[1], or 'notify' for a list that only wakes workers.
local kind = redis.call('type', KEYS[1]).ok
return kind == 'list' and redis.call('lindex', KEYS[1], 0) == '1' and 'notify' or kind
