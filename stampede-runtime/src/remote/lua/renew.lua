-- Extends a lock's lease.
--
-- KEYS: the entry.
-- ARGV: variant, token, lease.
-- Replies 1, or 0 if the lock is no longer this token's.

local record = read(ARGV[1])
if not record or record.holder ~= ARGV[2] then return 0 end
record.leased = now + ARGV[3]
rewrite(ARGV[1], record)
return 1
