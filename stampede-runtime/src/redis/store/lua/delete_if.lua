-- Deletes an entry if it still holds a given value.
--
-- KEYS: the entry.
-- ARGV: a variant, the value's id.
-- Replies 1 if it did.

-- This deletes a key of another type, which the next line could not read.
read(ARGV[1])
for _, variant in ipairs(variants()) do
  local record = read(variant)
  if record and record.id == ARGV[2] then return redis.call('UNLINK', KEYS[1]) end
end
return 0
