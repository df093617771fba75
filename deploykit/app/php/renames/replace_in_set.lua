-- Replaces the jobs that are still in the sorted set KEYS[1]. ARGV has the old and the new bytes of each.
for n = 1, #ARGV, 2 do
  local score = redis.call('zscore', KEYS[1], ARGV[n])
  if score then
    redis.call('zadd', KEYS[1], score, ARGV[n + 1])
    redis.call('zrem', KEYS[1], ARGV[n])
  end
end
return 0
