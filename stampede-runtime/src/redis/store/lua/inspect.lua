-- Reads what decides whether an entry's values are valid.
--
-- KEYS: the entry.
-- Replies, for each value, with its variant, its record, and its frame if it has one.

local fields, values = redis.pcall('HKEYS', KEYS[1]), {}
if fields.err and not string.find(fields.err, 'WRONGTYPE') then return fields end
for _, field in ipairs(fields) do
  local variant = string.match(field, '^v:(%x+)$')
  if variant and #variant == 33 then
    local both = redis.call('HMGET', KEYS[1], 'r:' .. variant, field)
    local mark, low, high = string.byte(both[2], 1), string.byte(both[2], 11, 12)
    local length = mark == 2 and 12 + 25 * ((low or 0) + 256 * (high or 0)) or 0
    values[#values + 1] = { variant, both[1] or '', string.sub(both[2], 1, length) }
  end
end
return values
