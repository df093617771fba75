-- A part of other scripts. `sift` gives the size of all the jobs, and those that the sieve keeps as {label, job}.
local function is_kept(job, sieve)
  for _, word in ipairs(sieve.words) do
    if job:find(word, 1, true) then return true end
  end
  return not job:find(sieve.unless, 1, true)
end
local function sift(jobs, sieve, label)
  local kept, bytes = {}, 0
  for n, job in ipairs(jobs) do
    bytes = bytes + #job
    if is_kept(job, sieve) then kept[#kept + 1] = {label(n), job} end
  end
  return bytes, kept
end
