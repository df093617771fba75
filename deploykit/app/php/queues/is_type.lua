-- A part of other scripts. `a:delayed` is either part of the queue `a`, or a queue itself. Its type tells.
local function is(n, kind) return redis.call('type', KEYS[n]).ok == kind end
