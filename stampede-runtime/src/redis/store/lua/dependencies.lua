-- Reads the versions of dependencies. Given a token, it also makes those that are missing.
--
-- KEYS: the log, if ARGV[1] is 1; then the versions.
-- ARGV: 1 or 0; then nothing, or a new token, how long each version must last, and twice that.
-- Replies with the log's epoch and latest number, and the versions.

local skipped = ARGV[1] + 0
local log = skipped == 1 and redis.call('HMGET', KEYS[1], 'epoch', 'head') or {}
local versions = #KEYS > skipped and redis.call('MGET', unpack(KEYS, skipped + 1)) or {}
for index = 1, ARGV[2] and #versions or 0 do
  local key = KEYS[index + skipped]
  if not versions[index] or not string.find(versions[index], '^' .. string.rep('%x', 16)) then
    versions[index] = ARGV[2]
    redis.call('SET', key, ARGV[2], 'PX', ARGV[4])
  elseif redis.call('PTTL', key) < ARGV[3] + 0 then
    redis.call('PEXPIRE', key, ARGV[4])
  end
end
return { log[1] or '0', log[2] or '0', versions }
