-- A part of other scripts. `edit` replaces a job, or parks it if `new` is ''. That leaves a GAP to remove.
--include parking/park.lua
local GAP, gaps = 'deploykit:gap', 0
local function edit(list, at, new, old, place)
  if new == '' then
    park(old or redis.call('lindex', list, at), place, 0)
    gaps = gaps + 1
  end
  redis.call('lset', list, at, new == '' and GAP or new)
end
