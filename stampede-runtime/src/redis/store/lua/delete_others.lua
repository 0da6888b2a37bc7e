-- Deletes an entry's variants but one.
--
-- KEYS: the entry.
-- ARGV: the variant to keep, without the digit of its slot.

-- This deletes a key of another type, which the next line could not read.
read(ARGV[1])
for _, variant in ipairs(variants()) do
  if string.sub(variant, 1, 32) ~= ARGV[1] then forget(variant) end
end
return 1
