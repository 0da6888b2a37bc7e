-- Reads a node's marker, which holds the time at which it was made, and makes it if there is none.
--
-- KEYS: the marker, after the log if a proxy is to send this to the log's server.
-- ARGV: 1 to renew its expiry.
-- Replies with that time.

local key, WEEK = KEYS[#KEYS], 604800000
local made = redis.pcall('GET', key)
if type(made) ~= 'string' or #made ~= 13 or not string.find(made, '^%d+$') then
  local time = redis.call('TIME')
  made = string.format('%.0f', time[1] * 1000 + math.floor(time[2] / 1000))
  overwrite(key, made, WEEK)
elseif ARGV[1] == '1' then
  redis.call('PEXPIRE', key, WEEK)
end
return made
