-- Runs the command in ARGV, where the word KEY stands for KEYS[1].
for n, word in ipairs(ARGV) do
  if word == 'KEY' then ARGV[n] = KEYS[1] end
end
redis.call(unpack(ARGV))
return 1
