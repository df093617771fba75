-- What the scripts that read jobs have in common. It is put before each.

local PIECE_BYTES = 1048576
local jobs, bytes = tonumber(ARGV[1]), tonumber(ARGV[2])

local function spend(payload)
  if jobs <= 0 or bytes <= 0 then return false end
  jobs, bytes = jobs - 1, bytes - #payload
  return true
end

local function size(command, key, kind)
  return redis.call('TYPE', key).ok == kind and redis.call(command, key) or 0
end

-- Calls visit(item, index) from first to last, which may be backwards, until it returns true.
-- Jobs can be huge, so it fetches few until it has seen that they are not.
local function walk(command, key, first, last, step, visit)
  local at, count = first, 1
  while (last - at) * step >= 0 do
    local to = at + step * math.min(count - 1, (last - at) * step)
    local items, largest = redis.call(command, key, math.min(at, to), math.max(at, to)), 1
    for n = 1, #items do
      local item = items[step > 0 and n or #items + 1 - n]
      if visit(item, at) then return at end
      largest, at = math.max(largest, #item), at + step
    end
    count = math.min(count * 4, 250, math.ceil(PIECE_BYTES / largest))
  end
end
