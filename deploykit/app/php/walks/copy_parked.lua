-- Copies a page of the parked set, and gives {how many, their bytes}. KEYS are fill_copy.lua's.
-- ARGV: the owner's token, the first index, and how many.
if redis.call('get', KEYS[3]) ~= ARGV[1] then return {0, 0} end
local page, bytes = redis.call('zrange', KEYS[6], ARGV[2], ARGV[2] + ARGV[3] - 1, 'withscores'), 0
for n = 1, #page, 2 do
  redis.call('zadd', KEYS[1], page[n + 1], page[n])
  bytes = bytes + #page[n]
end
redis.call('pexpire', KEYS[3], 3000)
redis.call('pexpire', KEYS[1], 10000)
return {#page / 2, bytes}
