-- The start of every script on the log, which is KEYS[1].
--
-- The log is a hash. `epoch` is when it was made, `head` the number of its latest entry, and the
-- field `<number> % CAPACITY` has that entry's message.

local CAPACITY, LIFE = 20000, '604800000'

local time
local function now()
  time = time or redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Returns the epoch, the head, the count of processes and `control`. It makes the log if there is none.
local function open_log()
  local log = redis.pcall('HMGET', KEYS[1], 'epoch', 'head', 'processes', 'control')
  local function is_number(text, digits) return text and #text <= digits and string.find(text, '^%d+$') end
  if is_number(log[1], 19) and is_number(log[2], 14) then
    return log[1], log[2] + 0, tonumber(log[3]) or 1, log[4] or ''
  end
  now()
  local epoch = string.format('%s%06d', time[1], time[2] + 0)
  redis.call('UNLINK', KEYS[1])
  redis.call('HSET', KEYS[1], 'epoch', epoch, 'head', 0)
  redis.call('PEXPIRE', KEYS[1], LIFE)
  return epoch, 0, 1, ''
end

