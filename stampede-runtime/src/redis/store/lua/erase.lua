-- Deletes a value, unless it has been replaced. It leaves the lock and the fence of any load that may still store.
--
-- KEYS: the entry.
-- ARGV: variant, and the start of the record that was judged, up to its id.
-- Replies 1 if it did.

local record, text = read(ARGV[1])
if string.sub(text or '', 1, 18) ~= ARGV[2] or redis.call('HDEL', KEYS[1], 'v:' .. ARGV[1]) == 0 then return 0 end
if record and (now < record.hold or record.holder ~= NONE and now < record.leased) then
  record.id, record.kept, record.expired, record.notes = NONE, 0, false, ''
  rewrite(ARGV[1], record)
else
  forget(ARGV[1])
end
return 1
