-- ARGV[2] members of the parked set KEYS[1] from the score ARGV[1] on, and any more with the last one's score.
local page = redis.call('zrangebyscore', KEYS[1], ARGV[1], '+inf', 'withscores', 'limit', 0, ARGV[2])
return #page == 0 and {} or redis.call('zrangebyscore', KEYS[1], ARGV[1], page[#page], 'withscores')
