-- Reads what a process has missed of the log, and at times notes that the process is alive.
--
-- KEYS: the log; unless its slot is migrating, the hash of writes, and with a process the hash of processes.
-- ARGV: the epoch that the process knows, or 0; the number after which to read; a number to check;
--       optionally the process, and for how long it counts as alive.
-- Replies with the epoch, the latest number, the message that has the number to check (the latest,
-- for a process that knows no epoch), the messages, the count of processes, `control`, the time, and 1
-- if a write may be due.

local PAGE, MAX_PROCESSES = 1000, 7000

-- This comes first, because a full Redis lets a script go on writing once it has begun.
redis.call('PEXPIRE', KEYS[1], LIFE)
local epoch, head, processes, control = open_log()

if ARGV[4] then
  if type(redis.pcall('HSET', KEYS[3], ARGV[4], string.format('%.0f', now() + ARGV[5]))) == 'table' then
    redis.call('UNLINK', KEYS[3])
  else
    local names, alive = redis.call('HKEYS', KEYS[3]), 0
    for index, alive_until in ipairs(redis.call('HMGET', KEYS[3], unpack(names, 1, math.min(#names, MAX_PROCESSES)))) do
      if (tonumber(alive_until) or 0) > now() then alive = alive + 1 else redis.call('HDEL', KEYS[3], names[index]) end
    end
    redis.call('PEXPIRE', KEYS[3], LIFE)
    if alive ~= processes then redis.call('HSET', KEYS[1], 'processes', alive) end
    processes = alive
  end
end

local after, check, fields = ARGV[2] + 0, ARGV[1] == '0' and head or ARGV[3] + 0, {}
if ARGV[1] == epoch then
  for number = math.max(after, head - CAPACITY) + 1, head do
    if #fields == PAGE then break end
    fields[#fields + 1] = string.format('%.0f', number % CAPACITY)
  end
end
local messages = (check > 0 or #fields > 0)
  and redis.call('HMGET', KEYS[1], string.format('%.0f', check % CAPACITY), unpack(fields)) or {}
local next_write = not KEYS[2] or redis.pcall('HGET', KEYS[2], 'next')
local is_due = next_write and (type(next_write) ~= 'string' or (tonumber(next_write) or 0) <= now())
return { epoch, head, table.remove(messages, 1) or '', messages, processes, control, now(), is_due and 1 or 0 }
