-- Moves jobs from the delayed or reserved set KEYS[2] to the parked set KEYS[1].
-- ARGV: the time, the place to count from, and then the jobs.
--include parking/park.lua
for n = 3, #ARGV do
  local due = redis.call('zscore', KEYS[2], ARGV[n])
  if due then
    park(ARGV[n], ARGV[2] + n, KEYS[2]:sub(-8) == ':delayed' and math.ceil(due) or 0)
    redis.call('zrem', KEYS[2], ARGV[n])
  end
end
return 0
