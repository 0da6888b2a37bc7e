-- Reads the pulse, and makes it if there is none.
--
-- A process of release 0.1 sets its expiry to a day, twice a second. This script never sets more than
-- half a day, so a longer expiry tells when such a process was last alive.
--
-- KEYS: the pulse.
-- ARGV: a new token, and half a day.
-- Replies with its token, and the milliseconds since a process of 0.1 was alive, or -1.

local DAY = 2 * ARGV[2]

local token, left = redis.pcall('GET', KEYS[1]), redis.call('PTTL', KEYS[1])
if type(token) ~= 'string' or #token ~= 16 or not string.find(token, '^%x+$') then
  -- A full Redis lets a script write once it has deleted something.
  redis.call('UNLINK', KEYS[1])
  redis.call('SET', KEYS[1], ARGV[1], 'PX', DAY / 2)
  return { ARGV[1], -1 }
elseif left < DAY / 4 then
  redis.call('PEXPIRE', KEYS[1], DAY / 2)
end
return { token, left > DAY / 2 and math.max(DAY - left, 0) or -1 }
