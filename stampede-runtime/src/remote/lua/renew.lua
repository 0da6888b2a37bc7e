-- Extends a lock's lease.
--
-- KEYS: the entry.
-- ARGV: variant, token, lease.
-- Replies 1, or 0 if the lock is no longer this token's.

local record = read(ARGV[1])
if not record or record.holder ~= ARGV[2] then return 0 end
record.leased = now + ARGV[3]
redis.call('HSET', KEYS[1], 'r:' .. ARGV[1], format(record))
return 1
