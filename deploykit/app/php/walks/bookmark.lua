-- Gives {the last job, its index, a hash of the last eight} of the list KEYS[1], if it has ARGV[1] jobs or more.
local length = redis.call('llen', KEYS[1])
if length < tonumber(ARGV[1]) then return {} end
local run = redis.call('lrange', KEYS[1], -8, -1)
if not run[8]:find('"uuid":', 1, true) then return {} end -- its like may come again
return {run[8], length - 1, redis.sha1hex(table.concat(run))}
