-- Reads a range of the list KEYS[1]. ARGV: the first index, the last, the sieve, and perhaps a bookmark.
-- Gives {how many are left to read, how many it read, their bytes, those that were kept with their indexes}.
--include walks/sift.lua
local first, jobs, ended = tonumber(ARGV[1]), redis.call('lrange', KEYS[1], ARGV[1], ARGV[2]), 0
for n, job in ipairs(ARGV[4] and jobs or {}) do
  local at = first + n - 1
  if job == ARGV[4] and at <= tonumber(ARGV[5]) then
    local run = redis.call('lrange', KEYS[1], math.max(0, at - 7), at)
    if redis.sha1hex(table.concat(run)) == ARGV[6] then ended = 1 end
  end
end
local unread = ended == 1 and 0 or math.min(first, redis.call('llen', KEYS[1]))
return {unread, #jobs, sift(jobs, cjson.decode(ARGV[3]), function (n) return first + n - 1 end)}
