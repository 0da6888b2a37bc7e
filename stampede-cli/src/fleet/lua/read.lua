-- Reads the fleet's instructions and the list of its processes. It writes nothing.
--
-- KEYS: the log, and optionally the hash of processes.
-- Replies with the time, whether there is a log, `control`, and the processes that are alive.

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local log, alive = redis.call('HMGET', KEYS[1], 'epoch', 'control'), {}
for _, process in ipairs(KEYS[2] and redis.call('HKEYS', KEYS[2]) or {}) do
  if (tonumber(redis.call('HGET', KEYS[2], process)) or 0) > now then alive[#alive + 1] = process end
end
return { now, log[1] and 1 or 0, log[2] or '', alive }
