-- Tries the commands of parking on a list and a set that do not exist. Gives the first refusal, or ''.
local list, set = KEYS[1], KEYS[2]
local calls = {
  {'lset', list, 0, ''}, {'lrem', list, 1, ''}, {'ltrim', list, 1, -1}, {'zrem', list, ''}, {'zadd', set, 'xx', 0, ''},
}
for _, call in ipairs(calls) do
  local reply = redis.pcall(unpack(call))
  if type(reply) == 'table' and reply.err and not reply.err:find('no such key') then
    return call[1] .. ': ' .. reply.err
  end
end
return ''
