-- Changes lines of `control`, drops those that have lapsed, and tells the processes to read it now.
--
-- KEYS: the log.
-- ARGV: the channel; then for each line its subject, what follows that, and for how long it holds.
-- Replies with the time, or nil if there is no log.

if not redis.call('HGET', KEYS[1], 'epoch') then return nil end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local lines, changed = {}, {}
for index = 2, #ARGV, 3 do
  changed[ARGV[index]] = true
  if ARGV[index + 2] ~= '0' then
    lines[#lines + 1] = string.format('%.0f %s%s', now + ARGV[index + 2], ARGV[index], ARGV[index + 1])
  end
end
for line in string.gmatch(redis.call('HGET', KEYS[1], 'control') or '', '[^\n]+') do
  local ends, subject = string.match(line, '^(%d+) (%l+ ?[^ ]*)')
  if ends and ends + 0 > now and not changed[subject] then lines[#lines + 1] = line end
end
-- A full Redis lets a script write once it has deleted something.
redis.call('HDEL', KEYS[1], 'control')
if #lines > 0 then redis.call('HSET', KEYS[1], 'control', table.concat(lines, '\n')) end
-- Without pub/sub, the processes see the change at their next heartbeat.
redis.pcall('PUBLISH', ARGV[1], 'control')
return now
