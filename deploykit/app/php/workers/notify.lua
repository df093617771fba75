-- Adds ARGV[1] notices to the list KEYS[1], on which workers block.
for _ = 1, ARGV[1] do redis.call('rpush', KEYS[1], 1) end
return 0
