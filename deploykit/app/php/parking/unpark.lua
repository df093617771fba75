-- Puts parked jobs back, and gives how many. KEYS: the parked set, the list, the delayed set and the notices.
-- ARGV has four values a job: its score, its hash, 'same' or 'new' or 'discard', and the new payload.
local moved = 0
for n = 1, #ARGV, 4 do
  for _, member in ipairs(redis.call('zrangebyscore', KEYS[1], ARGV[n], ARGV[n])) do
    if redis.sha1hex(member) == ARGV[n + 1] then
      local cut = member:find('\n', 1, true)
      local due = cjson.decode(member:sub(1, cut)).due
      local payload = ARGV[n + 2] == 'same' and member:sub(cut + 1) or ARGV[n + 3]
      if ARGV[n + 2] == 'discard' then
        moved = moved - 1
      elseif due > 0 then -- even if it has come due: a worker then queues them in the order of their times
        redis.call('zadd', KEYS[3], due, payload)
      else
        redis.call('rpush', KEYS[2], payload)
        redis.call('rpush', KEYS[4], 1)
      end
      moved = moved + redis.call('zrem', KEYS[1], member)
    end
  end
end
return moved
