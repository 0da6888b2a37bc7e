-- Keeps the records of writes that are under way. One that is not renewed falls due, and any process may claim it.
--
-- The hash has `<id>`, when that record is due, and `<id>:`, its targets. `next` is no later than the earliest
-- that is due, and `room` counts down to the next check of the bound.
--
-- KEYS: the hash, after the log if a proxy is to send this to the log's server.
-- ARGV: record, remove or claim; an id; a lease; for `record`, the targets, and those that stand for all.
-- A claim makes one new record of those that are due, and replies with its targets.

local MAX_RECORDS, MAX_CLAIMED_BYTES, WEEK = 10000, 1000000, 604800000
local key, action, id = KEYS[#KEYS], ARGV[1], ARGV[2]

-- This is a deletion for each action, and a full Redis lets a script write once it has made one.
if type(redis.pcall('HDEL', key, id, id .. ':')) == 'table' then redis.call('UNLINK', key) end
if action == 'remove' then return '' end

local time = redis.call('TIME')
local now, lease = time[1] * 1000 + math.floor(time[2] / 1000), ARGV[3] + 0
local state = redis.call('HMGET', key, 'next', 'room')
local due, targets, room = now + lease, ARGV[4], tonumber(state[2] or 0) or 0
local next_due = math.min(tonumber(state[1] or due) or 0, due)

if action == 'claim' then
  if next_due > now then return '' end
  local claimed, bytes = {}, 0
  next_due = due
  for _, field in ipairs(redis.call('HKEYS', key)) do
    if string.find(field, '^%x+$') then
      local at = tonumber(redis.call('HGET', key, field)) or 0
      if at <= now and bytes < MAX_CLAIMED_BYTES then
        claimed[#claimed + 1] = redis.call('HGET', key, field .. ':') or ''
        bytes = bytes + #claimed[#claimed]
        redis.call('HDEL', key, field, field .. ':')
      else
        next_due = math.min(next_due, at)
      end
    end
  end
  targets = table.concat(claimed)
  if targets == '' then
    if #redis.call('HKEYS', key) <= 2 then redis.call('UNLINK', key) else redis.call('HSET', key, 'next', string.format('%.0f', next_due)) end
    return ''
  end
else
  if room == 0 then
    room = MAX_RECORDS - math.floor(#redis.call('HKEYS', key) / 2)
    -- When it is nearly full, it is not counted again for each record.
    if room < 100 then room = -1000 end
  end
  if room < 0 then
    -- All writes within half a lease share a record of the whole namespace.
    due = (math.floor(2 * now / lease) + 3) * lease / 2
    id, targets = string.format('%.0f', due), ARGV[5]
  end
  room = room < 0 and room + 1 or room - 1
end
redis.call('HSET', key, id, string.format('%.0f', due), id .. ':', targets,
  'next', string.format('%.0f', next_due), 'room', string.format('%d', room))
redis.call('PEXPIRE', key, WEEK)
return action == 'claim' and targets or ''
