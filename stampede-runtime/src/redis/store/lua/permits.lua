-- Notes what one process holds of an origin's permits, and grants it more.
--
-- The hash has `next`, the time at which the rate next allows a start (GCRA), `paused`, `resumed`, the time at
-- which an operator last ended a pause, and for each process
--   <process>   <bodies at work> <their lease's end> <since when it waits, or 0> <until when it is believed to>
--   <process>+  <permits that are lent and unused> <the same end> <how many of those are wanted back> 0
-- Times are in microseconds. Waiting processes are served in order, and go to the back when served.
--
-- KEYS: the origin.
-- ARGV: process, or '' only to pause; how long to pause; lease; bodies admitted; bodies at work; starts wanted;
--       how many of those will wait; how many of those may borrow; bodies to resume; concurrency, or 0;
--       the rate's interval, or 0; its burst; channel; the message that wakes; how many of the borrowers
--       have a permit, and need only a turn of the rate.
-- Replies with starts granted on new permits and to borrowers, bodies resumed, the time to the next start, the
-- pause's remainder, the most that another process has at work, and 1 if the client must send the message.

local WAIT_BELIEVED, LONGEST_PAUSE, RESUME_HEARD = 600000, 3600e6, 15e6
-- Without the hash the limits are passed for a moment, so `volatile-ttl` must not evict it first.
local SPARE_LIFE_MS = 86400000

local time = redis.call('TIME')
local now, me = time[1] * 1e6 + time[2], ARGV[1]
local pause, lease, admitted, working, wanted = ARGV[2] + 0, ARGV[3] + 0, ARGV[4] + 0, ARGV[5] + 0, ARGV[6] + 0
local waiting, borrowers, resuming, interval, burst = ARGV[7] + 0, ARGV[8] + 0, ARGV[9] + 0, ARGV[11] + 0, ARGV[12] + 0
local limit, turns = ARGV[10] == '0' and 1e9 or ARGV[10] + 0, ARGV[15] + 0

-- A full Redis lets a script write once it has deleted something.
if type(redis.pcall('HDEL', KEYS[1], '')) == 'table' then redis.call('UNLINK', KEYS[1]) end
local fields = redis.call('HKEYS', KEYS[1])
local values = #fields > 0 and redis.call('HMGET', KEYS[1], unpack(fields)) or {}
local next_start, paused, most, since, last_end, waiters = 0, 0, 0, now, now + lease, {}
local others, before = { working = 0, spare = 0, resuming = 0 }, { working = 0, spare = 0, waited = false }
for index, field in ipairs(fields) do
  local count, leased, from, believed = string.match(values[index], '^(%d+) (%d+) (%d+) (%d+)$')
  if field == 'next' then
    next_start = tonumber(values[index]) or 0
  elseif field == 'paused' then
    paused = math.min(tonumber(values[index]) or 0, now + LONGEST_PAUSE)
  elseif field == 'resumed' then
    -- A process that has yet to hear of it still repeats the old pause.
    if me ~= '' and now < (tonumber(values[index]) or 0) + RESUME_HEARD then pause = 0 end
  elseif not count or leased + 0 <= now then
    redis.call('HDEL', KEYS[1], field)
  elseif field == me .. '+' then
    before.spare = count + 0
  elseif field == me then
    before.working, before.waited = count + 0, believed + 0 > now
    if before.waited then since = from + 0 end
  elseif string.sub(field, -1) == '+' then
    others.spare, others.resuming = others.spare + count, others.resuming + from
  else
    others.working, most, last_end = others.working + count, math.max(most, count + 0), math.max(last_end, leased + 0)
    if believed + 0 > now then waiters[#waiters + 1] = from + 0 end
  end
end
-- Processes repeat the pause that they know, in case Redis has lost it. That must not extend it.
local is_new_pause = pause > 0 and now + pause > paused + (me == '' and 0 or 100000)
if is_new_pause then paused = now + pause end

local ahead, tolerance = 0, interval * (burst - 1)
for _, from in ipairs(waiters) do ahead = ahead + (from < since and 1 or 0) end
next_start = math.max(next_start, now)
local starts = interval > 0 and math.max(math.floor((now + tolerance - next_start) / interval) + 1, 0) or 1e9
if now < paused then starts = 0 end

-- Bodies that resume come first, then those that borrow. Neither waits for its turn.
local has_released = working < before.working or math.max(admitted, working) < before.working + before.spare
local resumed = math.max(math.min(resuming, limit - others.working - working), 0)
local reserved = others.working + others.resuming + working + resuming
local held = others.working + others.spare + math.max(admitted, working + resuming)
local lent = math.min(borrowers, starts, math.max(math.min(held, limit) - reserved, 0) + turns)
working, resuming = working + resumed + lent, resuming - resumed
local free = math.min(starts - lent, limit - others.working - others.spare - math.max(admitted, working + resuming))
local granted = math.max(math.min(wanted - lent, math.ceil((free - ahead) / (#waiters - ahead + 1))), 0)
admitted, working, next_start = admitted + granted, working + granted, next_start + (granted + lent) * interval

local waits, spare = waiting > granted + lent or resuming > 0, math.max(admitted - working, resuming)
redis.call('HSET', KEYS[1], 'next', string.format('%.0f', next_start), 'paused', string.format('%.0f', paused))
if waits or working + spare > 0 then
  redis.call('HSET', KEYS[1], me, string.format('%.0f %.0f %.0f %.0f', working, now + lease,
    granted + lent > 0 and now or since, waits and now + WAIT_BELIEVED or 0))
else
  redis.call('HDEL', KEYS[1], me)
end
if spare > 0 then
  redis.call('HSET', KEYS[1], me .. '+', string.format('%.0f %.0f %.0f 0', spare, now + lease, resuming))
elseif before.spare > 0 then
  redis.call('HDEL', KEYS[1], me .. '+')
end
redis.call('PEXPIRE', KEYS[1], string.format('%.0f', (math.max(last_end, paused, next_start) - now) / 1000 + SPARE_LIFE_MS))

-- Others are woken when this request has changed something and leaves room to work, or has news of a pause.
local has_changed = has_released or granted + lent > 0 or before.waited and not waits
-- One who found every permit taken has not been told when the rate next allows a start.
local was_full = others.working + others.spare + before.working + before.spare >= limit
local has_room = others.working + working < limit and (starts > granted + lent or others.resuming > 0 or was_full)
local wakes = #waiters > 0 and (is_new_pause or has_changed and has_room)
local unsent = wakes and type(redis.pcall('PUBLISH', ARGV[13], ARGV[14])) ~= 'number'
local next_in = math.max(next_start - tolerance - now, 0)
if next_in == 0 and free > granted then next_in = math.max(interval, 5000) end
return { granted, lent, resumed, next_in, math.max(paused - now, 0), most, unsent and 1 or 0 }
