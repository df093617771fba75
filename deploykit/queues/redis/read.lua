-- Reads what is new on one queue, atomically and within a budget. It writes nothing.
--
-- KEYS   the pending list, the reserved set, the delayed set
-- ARGV   jobs and bytes allowed; whether to read the list (2: and weigh it if it is long);
--        the list's cursor (index, last, head);
--        then for each span of a set: key number, two cuts (score, prefix), digest, known hashes
--        (or "?" to check it and fetch nothing, or "#" only to count it)
-- Reply  the list's part, then a part for each span, as far as the budget went

local PIECE_JOBS, HASH, SEARCH, LONG = 1000, 10, 20000, 1000

-- Jobs leave a list at its head and join at its tail, so the last one read can only have moved
-- towards the head. If it has left, so has all that was read before it.
local function read_list(key, index, last, head)
  local length = size('LLEN', key, 'list')
  local first = length > 0 and redis.call('LINDEX', key, 0)
  if not first or first == '1' and key:sub(-7) == ':notify' then
    return {-1, '', '', false, 0, {}}
  end
  index = math.min(index, length - 1)
  local floor = math.max(index - SEARCH, 0)
  local found = walk('LRANGE', key, index, floor, -1, function(job)
    return redis.sha1hex(job) == last
  end)
  if not found and floor > 0 then
    return {floor - 1, last, head, false, floor, {}} -- to be continued
  end
  local new, now = {}, redis.sha1hex(first)
  index = found or -1
  walk('LRANGE', key, index + 1, length - 1, 1, function(job)
    if not spend(job) then return true end
    new[#new + 1] = job
  end)
  index, last = index + #new, #new > 0 and redis.sha1hex(new[#new]) or last
  return {index, last, now, found and now ~= head and first or false, length - 1 - index, new}
end

-- Lua's own comparison of strings follows the locale. A sorted set's does not.
local function first_difference(a, b)
  local at = 1
  while at <= #b and a:byte(at) == b:byte(at) do at = at + 1 end
  return at
end

-- A cut is a place in a set's order that stays put while members come and go.
local function rank_of(key, score, prefix)
  local low = redis.call('ZCOUNT', key, '-inf', '(' .. score)
  local high = prefix == '' and low or redis.call('ZCOUNT', key, '-inf', score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    local member = redis.call('ZRANGE', key, middle, middle)[1]
    local at = first_difference(member, prefix)
    if at <= #prefix and (member:byte(at) or -1) < prefix:byte(at) then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

local function cut_before(key, rank)
  local a, a_score, b, b_score = unpack(redis.call('ZRANGE', key, rank - 1, rank, 'WITHSCORES'))
  return {b_score, a_score == b_score and b:sub(1, first_difference(a, b)) or ''}
end

-- 0 if the span is as it was; 1 if it was not read; otherwise its new members, and its pieces as
-- {hashes, bytes, the cut that ends it}. The last piece has no cut if it reaches the span's end.
local function read_span(key, from_score, from_prefix, to_score, to_prefix, digest, hashes)
  local from, to = 0, size('ZCARD', key, 'zset')
  if to > 0 and from_score ~= '' then from = rank_of(key, from_score, from_prefix) end
  if to > 0 and to_score ~= '' then to = rank_of(key, to_score, to_prefix) end
  if hashes == '#' then return to - from == tonumber(digest:match('%d+')) and 0 or 1 end
  local known, only_check = {}, hashes == '?'
  if only_check and to - from ~= tonumber(digest:match('%d+')) then return 1 end
  for at = 1, #hashes - HASH + 1, HASH do known[hashes:sub(at, at + HASH - 1)] = true end

  local new, pieces, all, piece, weight = {}, {}, {}, {}, 0
  local function end_piece(cut)
    all[#all + 1] = table.concat(piece)
    pieces[#pieces + 1] = {all[#all], weight, cut}
    piece, weight = {}, 0
  end
  local stopped = walk('ZRANGE', key, from, to - 1, 1, function(member, rank)
    local hash = redis.sha1hex(member):sub(1, HASH)
    if not only_check and not known[hash] then
      if not spend(member) then return true end
      new[#new + 1] = member
    end
    if #piece >= PIECE_JOBS or weight >= PIECE_BYTES then end_piece(cut_before(key, rank)) end
    piece[#piece + 1], weight = hash, weight + #member
  end)
  if stopped == from then return 1 end
  end_piece(stopped and cut_before(key, stopped) or false)
  if not stopped and digest == (to - from) .. ':' .. redis.sha1hex(table.concat(all)) then
    return 0
  end
  return only_check and 1 or {new, pieces}
end

-- Its memory for each job, or 0 where the server will not say.
local function weigh(key)
  local total = redis.pcall('MEMORY', 'USAGE', key, 'SAMPLES', 0)
  return type(total) == 'number' and math.ceil(total / redis.call('LLEN', key)) or 0
end

local list = ARGV[3] ~= '0' and read_list(KEYS[1], tonumber(ARGV[4]), ARGV[5], ARGV[6])
if list then list[7] = ARGV[3] == '2' and list[5] >= LONG and weigh(KEYS[1]) or 0 end
local reply = {list}
if not list or list[5] == 0 then
  for at = 7, #ARGV, 7 do
    reply[#reply + 1] = read_span(KEYS[tonumber(ARGV[at])], unpack(ARGV, at + 1, at + 6))
  end
end
return reply
