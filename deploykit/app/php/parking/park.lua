-- A part of other scripts, whose KEYS[1] is a set of parked jobs and whose ARGV[1] is the time.
-- The score keeps the order.
local function park(payload, place, due, failed)
  local form = '{"format":1,"at":%d,"place":%d,"due":%d,"failed":%s}\n'
  local head = string.format(form, ARGV[1], place, due, failed or 'null')
  local score = string.format('%.0f', ARGV[1] * 1e6 + place)
  redis.call('zadd', KEYS[1], score, head .. payload)
  return score, head
end
