-- LRANGE within a budget.
--
-- KEYS   a list
-- ARGV   jobs and bytes allowed; the first index

local first, found = tonumber(ARGV[3]), {}
local last = math.min(first + jobs, size('LLEN', KEYS[1], 'list')) - 1
walk('LRANGE', KEYS[1], first, last, 1, function(job)
  if not spend(job) then return true end
  found[#found + 1] = job
end)
return found
