-- Ends the freshness of every variant of an entry, and fences off the loads that are under way.
--
-- KEYS: the entry.
-- ARGV: channel, message, a seed for the new fence.
-- Replies 1, or 0 if the message was denied.

-- This deletes a key that is no hash.
read('')
for _, variant in ipairs(variants()) do
  local record = read(variant)
  if record then
    local cut = math.max(record.fresh - now, 0)
    for _, stage in ipairs({ 'fresh', 'stale', 'kept' }) do
      record[stage] = math.max(record[stage] - cut, 0)
    end
    record.fence, record.holder, record.waiting, record.retry = new_token(ARGV[3]), NONE, 0, 0
    rewrite(variant, record)
  end
end
return publish(ARGV[1], ARGV[2]) and 1 or 0
