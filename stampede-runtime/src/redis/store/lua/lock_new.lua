-- Goes before `get_or_lock.lua` and its prelude, and grants the lock of an entry that does not
-- exist. That is the common miss, and it needs none of the rest.

local key_life = redis.call('PTTL', KEYS[1])
if key_life == -2 then
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  redis.call('HSET', KEYS[1], 'r:' .. ARGV[1], string.format(
    '1 - - 0 0 0 0 0 %s 1 0 %.0f %s %.0f %s 0 0 0 0 0', ARGV[4], now + ARGV[8], ARGV[4], now + ARGV[7], ARGV[2]))
  redis.call('PEXPIRE', KEYS[1], ARGV[8])
  return { 'granted', now, '', '', ARGV[4], 1, 0 }
end

