-- Reads a node's marker, which holds the time at which it was made. It makes or renews it.
--
-- KEYS: the marker, after the log if a proxy is to send this to the log's server.
-- Replies with that time.

local key, time = KEYS[#KEYS], redis.call('TIME')
local now, text = time[1] * 1000 + math.floor(time[2] / 1000), redis.pcall('GET', key)
local made = math.min(type(text) == 'string' and tonumber(string.match(text, '^%d+$') or now) or now, now)
overwrite(key, string.format('%.0f', made), 604800000)
return made
