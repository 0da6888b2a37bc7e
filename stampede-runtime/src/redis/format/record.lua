-- The start of every script that touches an entry, which is KEYS[1].
--
-- An entry is a hash with two fields per variant: `v:<variant>` is the value, and `r:<variant>`
-- its record. Times are Redis's own, in milliseconds. Anything that does not parse counts as absent.
--
-- Scripts run under Lua 5.1 and 5.4. They write times with `%.0f`, since `%d` has 32 bits on some servers.

local NONE = '-'
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function parse(text)
  local id, stamp, loaded, fresh, stale, kept, load_time, fence, begun, stored, hold,
    holder, leased, holder_stamp, waiting, ended, failures, retry, solo, rest = string.match(text or '',
    '^1 ([%x-]+) ([%x-]+) (%d+) (%d+) (%d+) (%d+) (%d+) (%x+) (%d+) (%d+) (%d+) ' ..
    '([%x-]+) (%d+) ([%x-]+) (%d+) (%d+) (%d+) (%d+) (%d+)(.*)')
  if not id or (#id ~= 16 and id ~= NONE) or (#holder ~= 16 and holder ~= NONE)
    or math.max(#loaded, #fresh, #stale, #kept, #load_time, #hold, #leased, #retry, #solo) > 15
    or math.max(#begun, #stored, #waiting, #ended, #failures) > 9 then
    return nil
  end
  return {
    -- The value: the token of its load, the versions that it saw, its expiry and its load's length.
    id = id, stamp = stamp, loaded = loaded + 0, fresh = fresh + 0, stale = stale + 0,
    kept = kept + 0, load_time = load_time + 0, expired = string.sub(rest, -8) == ' expired',
    -- The words about it that scripts only pass on, each after a space.
    notes = (string.gsub(rest, ' expired$', '')),
    -- The fence, the numbers of the last loads to begin and to store, and until when one may store.
    fence = fence, begun = begun + 0, stored = stored + 0, hold = hold + 0,
    -- The lock: its token, its expiry, the versions that its holder saw, and whether anyone waits.
    holder = holder, leased = leased + 0, holder_stamp = holder_stamp, waiting = waiting + 0,
    -- Loads that ended; failures in a row; no refresh before `retry`; no waiting before `solo`.
    ended = ended + 0, failures = failures + 0, retry = retry + 0, solo = solo + 0,
  }
end

local function format(r)
  return string.format('1 %s %s %.0f %.0f %.0f %.0f %.0f %s %d %d %.0f %s %.0f %s %d %d %d %.0f %.0f%s%s',
    r.id, r.stamp, r.loaded, r.fresh, r.stale, r.kept, r.load_time, r.fence, r.begun, r.stored,
    r.hold, r.holder, r.leased, r.holder_stamp, r.waiting, r.ended, r.failures, r.retry, r.solo,
    r.notes, r.expired and ' expired' or '')
end

-- The variant's record, or nil, and its text. A key of another type is deleted.
local function read(variant)
  local text = redis.pcall('HGET', KEYS[1], 'r:' .. variant)
  if type(text) == 'table' then
    if not string.find(text.err, 'WRONGTYPE') then error(text) end
    redis.call('UNLINK', KEYS[1])
    return nil
  end
  return parse(text), text
end

-- Writes a record over itself. That takes no memory, and a full Redis lets a script write once it
-- has deleted something, even nothing.
local function rewrite(variant, record)
  local field, text = 'r:' .. variant, format(record)
  if type(redis.pcall('HSET', KEYS[1], field, text)) == 'table' then
    redis.call('HDEL', KEYS[1], '')
    redis.call('HSET', KEYS[1], field, text)
  end
end

local function variants()
  local found = {}
  for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
    found[#found + 1] = string.match(field, '^r:(.*)')
  end
  return found
end

local function forget(variant)
  redis.call('HDEL', KEYS[1], 'r:' .. variant, 'v:' .. variant)
end

-- When nothing in a record matters any more.
local function ends(record)
  return record and math.max(record.kept, record.hold, record.retry, record.solo) or 0
end

-- Whether the message could not be sent from here, so that the client must send it.
local function publish_fails(channel, message)
  return type(redis.pcall('PUBLISH', channel, message)) ~= 'number'
end

