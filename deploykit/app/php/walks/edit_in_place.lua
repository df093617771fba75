-- Edits jobs in a range of a list. KEYS: the parked set, the list and its notices.
-- ARGV: the stamp, the first index, the last, and then the old and the new bytes of each job.
--include walks/edit.lua
local list, first, new = KEYS[2], tonumber(ARGV[2]), {}
for n = 4, #ARGV, 2 do new[ARGV[n]] = ARGV[n + 1] end
for n, job in ipairs(redis.call('lrange', list, first, ARGV[3])) do
  if new[job] then edit(list, first + n - 1, new[job], job, first + n - 1) end
end
if gaps > 0 then
  redis.call('lrem', list, first > redis.call('llen', list) / 2 and -gaps or gaps, GAP)
  redis.call('ltrim', KEYS[3], gaps, -1)
end
return 0
