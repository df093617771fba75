-- Takes up to ARGV[1] notices off the list KEYS[1], but leaves one for each job of the queue KEYS[2].
local spare = redis.call('llen', KEYS[1]) - redis.call('llen', KEYS[2])
for _ = 1, math.min(ARGV[1], spare) do redis.call('rpop', KEYS[1]) end
return 0
