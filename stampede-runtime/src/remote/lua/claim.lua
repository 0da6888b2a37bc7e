-- Finds an entry's value, or else takes its lock, or else notes that someone waits.
--
-- KEYS: the entry; on one server also its versions.
-- ARGV: variant, stamp, want, token, id of a value to pass over, holder to oust, lease, hold.
--       `want` is wait, barge, refresh, replace or peek; peek needs none of the rest.
-- Replies, each with the time and a value's record and bytes (empty if there is no value):
--   found,   now, record, value, '',     1 if loads are failing, ''
--   granted, now, record, value, fence,  the load's number,      stamp
--   busy,    now, '',     '',    holder, loads ended,            the lease's remainder

local MAX_VARIANTS = 32

local variant, want, token, reject, oust = ARGV[1], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local record, text = read(variant)
local locked, value = false, false

if record then
  local stamp = current_stamp()
  -- A lock from before an invalidation binds nobody, and neither does our own from a first sending.
  locked = now < record.leased and record.holder_stamp == stamp
    and record.holder ~= NONE and record.holder ~= oust and record.holder ~= token
  if want ~= 'replace' and record.id ~= NONE and record.id ~= reject
    and record.stamp == stamp and now < record.kept then
    value = redis.call('HGET', KEYS[1], 'v:' .. variant)
  end

  local failing = record.failures > 0 and (locked or now < record.retry)
  if value and (now < record.stale or failing) then
    return { 'found', now, text, value, '', failing and 1 or 0, '' }
  end
end

local function busy()
  local left = record and math.max(record.leased - now, 0) or 0
  return { 'busy', now, '', '', record and record.holder or '', record and record.ended or 0, integer(left) }
end

if want == 'peek' or want == 'refresh' and record and (locked or now < record.retry) then
  return busy()
end
if want == 'wait' and locked and now >= record.solo then
  if record.waiting == 0 then
    record.waiting = 1
    redis.call('HSET', KEYS[1], 'r:' .. variant, format(record))
  end
  return busy()
end

if not record then
  record = parse(format({ fence = new_token(token) }))
  local others = variants()
  if #others >= MAX_VARIANTS then
    local first, first_end
    for _, other in ipairs(others) do
      local other_end = ends((read(other)))
      if not first or other_end < first_end then first, first_end = other, other_end end
    end
    forget(first)
  end
end

local hold = tonumber(ARGV[8])
local stamp = current_stamp(token, hold)
record.begun, record.hold = record.begun + 1, now + hold
if not locked or want == 'replace' then
  record.holder, record.leased, record.holder_stamp = token, now + ARGV[7], stamp
end
redis.call('HSET', KEYS[1], 'r:' .. variant, format(record))
if redis.call('PTTL', KEYS[1]) < hold then
  redis.call('PEXPIRE', KEYS[1], ARGV[8])
end
return { 'granted', now, value and text or '', value or '', record.fence, record.begun, stamp }
