-- Ends a load: stores its value if the fence allows, releases its lock, and tells who should know.
--
-- KEYS: the entry; on one server also its versions.
-- ARGV: variant, stamp, the claim's token, fence, number and stamp, action, reach, channel, the
--       messages that wake and that drop, lease, the end of the load, the lengths of its fresh,
--       stale and kept life, the load's length in microseconds, the value.
--       `action` is store, discard, skip or fail. `reach` is waiters, copies or variants.
-- Replies 1 if nothing has invalidated or outdone the load, else 0.

local variant, token, fence, number = ARGV[1], ARGV[3], ARGV[4], tonumber(ARGV[5])
local action, reach, channel, wake, drop = ARGV[7], ARGV[8], ARGV[9], ARGV[10], ARGV[11]

local record = read(variant)
if not record or record.fence ~= fence then
  -- The entry may have been evicted or expired, which leaves what this load was to replace.
  if reach == 'variants' then redis.call('UNLINK', KEYS[1]) end
  if reach ~= 'waiters' then publish(channel, drop) end
  return 0
end
local stamp = current_stamp(token, action == 'store' and ARGV[16] + 1 or nil)
if record.id == token then return stamp == ARGV[6] and 1 or 0 end
local current = stamp == ARGV[6] and number > record.stored

local waiting = record.waiting == 1
record.waiting, record.ended = 0, record.ended + 1
if record.holder == token then record.holder = NONE end

local replaces = current and (action == 'store' or action == 'discard')
if replaces then
  record.id, record.kept, record.stored = NONE, 0, number
  record.failures, record.retry, record.solo = 0, 0, 0
  -- If this was the last load to begin, no other may store any more.
  if number == record.begun then record.hold = 0 end
elseif current and action == 'skip' then
  record.failures, record.retry = 0, now + 200
elseif current then
  record.failures = record.failures + 1
  record.retry = now + math.min(75 * 2 ^ math.min(record.failures - 1, 10), 7500)
end
if current and (action == 'discard' or action == 'skip') then
  -- The next result is not likely to be shared either, so waiting for it is no use.
  record.solo = now + ARGV[12]
end

if replaces and action == 'store' then
  local loaded = math.min(tonumber(ARGV[13]), now)
  record.id, record.stamp, record.loaded, record.delta = token, stamp, loaded, tonumber(ARGV[17])
  record.fresh, record.stale, record.kept = loaded + ARGV[14], loaded + ARGV[15], loaded + ARGV[16]
  local written = redis.pcall('HSET', KEYS[1], 'r:' .. variant, format(record), 'v:' .. variant, ARGV[18])
  if type(written) == 'table' then
    -- Redis is full. The last value is out of date, and deleting it frees the lock too.
    forget(variant)
    if waiting then publish(channel, wake) end
    return written
  end
else
  rewrite(variant, record)
  if replaces then redis.call('HDEL', KEYS[1], 'v:' .. variant) end
end

local expiry = ends(record)
for _, other in ipairs(variants()) do
  if other ~= variant then
    local other_end = ends((read(other)))
    if other_end <= now or reach == 'variants' then
      forget(other)
    else
      expiry = math.max(expiry, other_end)
    end
  end
end
redis.call('PEXPIRE', KEYS[1], integer(math.max(expiry - now, 1)))

if reach ~= 'waiters' then
  publish(channel, drop)
elseif waiting then
  publish(channel, wake)
end
return current and 1 or 0
