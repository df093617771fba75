-- Makes the token ARGV[1] the owner of a copy, unless it has one. Gives 1 if it did. KEYS are fill_copy.lua's.
if not redis.call('set', KEYS[3], ARGV[1], 'nx', 'px', 3000) then return 0 end
redis.call('unlink', KEYS[1], KEYS[2])
redis.call('persist', KEYS[2])
redis.call('rename', KEYS[3], KEYS[3])
return 1
