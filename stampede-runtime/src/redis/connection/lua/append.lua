-- Logs and publishes invalidations, and changes the versions that dependent values were stored with.
--
-- KEYS: the log; the entries and versions to delete; the versions to expire.
-- ARGV: channel; the index in KEYS of the last one to delete; for each entry of the log, its
--       message's text before and after the epoch and number.
-- Replies with the epoch, the latest number, and 1 if the client must send the messages.

-- A version is its token and the time of each expiry. Past eight of those it is deleted.
local LONGEST_VERSION = 16 + 8 * 14

-- A deletion comes first, because a full Redis lets a script go on writing once it has begun.
local last_deleted = ARGV[2] + 0
if last_deleted > 1 then
  redis.call('UNLINK', unpack(KEYS, 2, last_deleted))
else
  redis.pcall('HDEL', KEYS[1], '')
end
for index = last_deleted + 1, #KEYS do
  local key = KEYS[index]
  local version = redis.pcall('GET', key)
  if type(version) == 'string' and #version < LONGEST_VERSION then
    redis.call('SET', key, string.format('%s %.0f', version, now()), 'PX', math.max(redis.call('PTTL', key), 1))
  elseif version then
    redis.call('UNLINK', key)
  end
end

local epoch, head = open_log()
local fields, unsent = {}, 0
for index = 3, #ARGV, 2 do
  head = head + 1
  local message = string.format('%s %s %.0f %s', ARGV[index], epoch, head, ARGV[index + 1])
  fields[index - 2], fields[index - 1] = string.format('%.0f', head % CAPACITY), message
  if unsent == 0 and type(redis.pcall('PUBLISH', ARGV[1], message)) ~= 'number' then unsent = 1 end
end
redis.call('HSET', KEYS[1], 'head', string.format('%.0f', head), unpack(fields))
return { epoch, head, unsent }
