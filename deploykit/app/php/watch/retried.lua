-- Gives the jobs that have been tried, among the ARGV[1] that are due first and those that were queued last.
-- KEYS: a queue's list and its delayed set. Large jobs are left out.
local found = {}
for _, jobs in ipairs({redis.call('zrange', KEYS[2], 0, ARGV[1] - 1), redis.call('lrange', KEYS[1], -ARGV[1], -1)}) do
  for _, job in ipairs(jobs) do
    if #job < 100000 and job:find('"attempts":[1-9]') then found[#found + 1] = job end
  end
end
return found
