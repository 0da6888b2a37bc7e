-- Sets a string, on a full Redis too: that lets a script write once it has deleted something.
local function overwrite(key, text, life)
  local reply = redis.pcall('SET', key, text, 'PX', life)
  if reply.err then
    redis.call('UNLINK', key)
    redis.call('SET', key, text, 'PX', life)
  end
end

