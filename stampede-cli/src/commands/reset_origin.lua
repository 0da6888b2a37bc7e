-- Lets an origin's next load start at once, whatever its rate was.
--
-- KEYS: the origin.
-- ARGV: 1 to end its pause too.

redis.call('HDEL', KEYS[1], 'next')
if ARGV[1] == '1' then
  local time = redis.call('TIME')
  redis.call('HSET', KEYS[1], 'paused', '0', 'resumed', string.format('%.0f', time[1] * 1e6 + time[2]))
  redis.call('PEXPIRE', KEYS[1], 86400000)
end
