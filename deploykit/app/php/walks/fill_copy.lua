-- Edits the last page of a copy and copies the next, or else puts the copy in the list's place.
-- ARGV: the stamp, how far the copy is as JSON, and then the index and the new bytes of each edited job.
--include walks/edit.lua
--include walks/sift.lua
local aside, copy, owner, list, notify, parked = unpack(KEYS)
local so_far = cjson.decode(ARGV[2])
local read, gone = so_far.read, so_far.gone
local function ends(length)
  return redis.sha1hex(redis.call('lindex', list, 0) or '')
    .. redis.sha1hex(redis.call('lindex', list, length - 1) or '')
end
if redis.call('get', owner) ~= so_far.token or redis.call('llen', copy) ~= read - gone
  or read > 0 and ends(read) ~= so_far.ends then return {'spoilt'} end

for n = 3, #ARGV, 2 do edit(copy, ARGV[n] - read, ARGV[n + 1], nil, ARGV[n]) end
if gaps > 0 then redis.call('lrem', copy, -gaps, GAP) end
gone = gone + gaps
local jobs = redis.call('lrange', list, read, read + so_far.size - 1)
local head = redis.call('lindex', list, 0)
for n, job in ipairs(jobs) do -- if the head left, a twin in its place would hide that
  if job == head and read + n > 1 then return {'spoilt'} end
end
if #jobs > 0 then redis.call('rpush', copy, unpack(jobs)) end
redis.call('pexpire', owner, 3000)
redis.call('pexpire', copy, 10000)
redis.call('pexpire', aside, 10000)
if read < so_far.length or read + #jobs < redis.call('llen', list) then
  local index = function (n) return read + n - 1 end
  return {'more', gone, ends(read + #jobs), #jobs, sift(jobs, so_far.sieve, index)}
end

if gone > 0 then
  if redis.call('zcard', parked) ~= so_far.parked or redis.call('zcard', aside) ~= so_far.parked + gone then
    return {'spoilt'}
  end
  redis.call('ltrim', notify, gone, -1)
end
for from, to in pairs({[copy] = list, [aside] = gone > 0 and parked or nil}) do
  redis.call('persist', from)
  redis.call('unlink', to)
  if redis.call('exists', from) == 1 then redis.call('rename', from, to) end
end
return {'done'}
