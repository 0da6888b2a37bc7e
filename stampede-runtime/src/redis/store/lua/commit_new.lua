-- Goes before `commit.lua` and its prelude, and stores the first value of an entry that nobody else
-- has touched since `lock_new.lua` made it. Its record is then known without parsing.

if ARGV[6] == 'store' and ARGV[4] == ARGV[3] and not ARGV[18] then
  local field = 'r:' .. ARGV[1]
  local text = redis.pcall('HGET', KEYS[1], field)
  local leased = type(text) == 'string' and string.match(text,
    '^1 %- %- 0 0 0 0 0 ' .. ARGV[3] .. ' 1 0 %d+ ' .. ARGV[3] .. ' (%d+) %x+ 0 0 0 0 0$')
  if leased and #redis.call('HKEYS', KEYS[1]) == 1 then
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    local loaded = math.min(ARGV[11] + 0, now)
    local record = string.format('1 %s %s %.0f %.0f %.0f %.0f %s %s 1 1 0 - %s %s 0 1 0 0 0%s', ARGV[3], ARGV[2],
      loaded, loaded + ARGV[12], loaded + ARGV[13], loaded + ARGV[14], ARGV[15], ARGV[3], leased, ARGV[2], ARGV[17])
    if type(redis.pcall('HSET', KEYS[1], field, record, 'v:' .. ARGV[1], ARGV[16])) == 'number' then
      redis.call('PEXPIRE', KEYS[1], string.format('%.0f', math.max(loaded + ARGV[14] - now, 1)))
      return { 1, 0 }
    end
  end
end

