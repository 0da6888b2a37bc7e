-- Ends a load: stores its value if the fence allows, releases its lock, and wakes those who wait.
--
-- KEYS: the entry.
-- ARGV: variant, stamp, the lock's token, fence and number, action, the variants that it supersedes or `all`,
--       channel, the message that wakes, lease, the end of the load, the lengths of its fresh, stale
--       and kept life, the load's length in microseconds, the value, the record's `scopes` or '',
--       and the time from the end of the load to its cap, if it has one.
--       `action` is store, discard, skip, fail, or void if only this load's value is of no use.
-- Replies 1 if the fence stands and no later load has stored, else 0; then 1 if the client must
-- send the message.

local variant, stamp, token, fence = unpack(ARGV, 1, 4)
local number, action, sole_variant = ARGV[5] + 0, ARGV[6], ARGV[7] == 'all'

local record = read(variant)
if not record or record.fence ~= fence then
  -- The entry may have been evicted or expired, which leaves what this load was to replace.
  if sole_variant then redis.call('UNLINK', KEYS[1]) end
  return { 0, 0 }
end
local current = number > record.stored

local waiting = record.waiting == 1
record.waiting, record.ended = 0, record.ended + 1
if record.holder == token then record.holder = NONE end

local replaces = current and (action == 'store' or action == 'discard')
if replaces then
  record.id, record.kept, record.stored, record.expired, record.notes = NONE, 0, number, false, ''
  record.failures, record.retry, record.solo = 0, 0, 0
  -- If this was the last load to begin, no other may store any more.
  if number == record.begun then record.hold = 0 end
elseif current and action == 'skip' then
  record.failures, record.retry = 0, now + 200
elseif current and action == 'fail' then
  record.failures = record.failures + 1
  record.retry = now + math.min(75 * 2 ^ math.min(record.failures - 1, 10), 7500)
end
if current and (action == 'discard' or action == 'skip') then
  -- The next result is not likely to be shared either, so waiting for it is no use.
  record.solo = now + ARGV[10]
end

if replaces and action == 'store' then
  local loaded = math.min(ARGV[11] + 0, now)
  record.id, record.stamp, record.loaded, record.load_time = token, stamp, loaded, ARGV[15] + 0
  record.fresh, record.stale, record.kept = loaded + ARGV[12], loaded + ARGV[13], loaded + ARGV[14]
  record.notes = ARGV[17] .. (ARGV[18] and string.format(' cap %.0f', loaded + ARGV[18]) or '')
  local written = redis.pcall('HSET', KEYS[1], 'r:' .. variant, format(record), 'v:' .. variant, ARGV[16])
  if type(written) == 'table' then
    -- Redis is full. The last value is out of date, and deleting it frees the lock too.
    forget(variant)
    if waiting then publish_fails(ARGV[8], ARGV[9]) end
    return written
  end
else
  rewrite(variant, record)
  if replaces then redis.call('HDEL', KEYS[1], 'v:' .. variant) end
end

local expiry = ends(record)
for _, other in ipairs(variants()) do
  if other ~= variant then
    local beside = read(other)
    if beside and replaces and string.find(ARGV[7], string.sub(other, 1, 32), 1, true) then
      -- Its lock stays, since callers may be waiting for it.
      beside.id, beside.kept, beside.expired, beside.notes = NONE, 0, false, ''
      rewrite(other, beside)
      redis.call('HDEL', KEYS[1], 'v:' .. other)
    end
    local other_end = ends(beside)
    if other_end <= now or sole_variant then
      forget(other)
    else
      expiry = math.max(expiry, other_end)
    end
  end
end
redis.call('PEXPIRE', KEYS[1], string.format('%.0f', math.max(expiry - now, 1)))
return { current and 1 or 0, waiting and publish_fails(ARGV[8], ARGV[9]) and 1 or 0 }
