-- Sets the lock KEYS[1], unless one is there that ends later. ARGV is what take_lock.lua gave.
local left, other = tonumber(ARGV[1]), redis.call('pttl', KEYS[1])
if other == -2 or other >= 0 and (left == -1 or left > other) then
  redis.call('set', KEYS[1], ARGV[2])
  if left >= 0 then redis.call('pexpire', KEYS[1], ARGV[1]) end
end
return 0
