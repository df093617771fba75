-- Scans the sorted set KEYS[1]. ARGV: the cursor, how many jobs, and the sieve.
-- Gives {the next cursor, how many it read, their bytes, those that were kept with their scores}.
--include walks/sift.lua
if redis.call('type', KEYS[1]).ok ~= 'zset' then return {'0', 0, 0, {}} end
local page, jobs = redis.call('zscan', KEYS[1], ARGV[1], 'count', ARGV[2]), {}
for n = 1, #page[2] / 2 do jobs[n] = page[2][2 * n - 1] end
return {page[1], #jobs, sift(jobs, cjson.decode(ARGV[3]), function (n) return page[2][2 * n] end)}
