-- Reads a process's checkpoint on one node, and replaces it unless it has gone back.
--
-- KEYS: the checkpoint.
-- ARGV: the least number that it should have, and the next, or 0 only to read.
-- Replies with the number that it had, or 0.

local text = redis.pcall('GET', KEYS[1])
local number = type(text) == 'string' and #text < 16 and tonumber(string.match(text, '^%d+$') or 0) or 0
if ARGV[2] ~= '0' and (number == 0 or number >= ARGV[1] + 0) then overwrite(KEYS[1], ARGV[2], 86400000) end
return number
