-- Parks copies of failed jobs in KEYS[1], and gives the score and the hash of each.
-- ARGV: the time, the place to count from, and then each job's id as JSON and its payload.
--include parking/park.lua
local keys = {}
for n = 3, #ARGV, 2 do
  local score, head = park(ARGV[n + 1], ARGV[2] + #keys, 0, ARGV[n])
  keys[#keys + 1] = {score, redis.sha1hex(head .. ARGV[n + 1])}
end
return keys
