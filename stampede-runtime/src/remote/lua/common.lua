-- The start of every script that touches an entry or a version.
--
-- An entry is a hash with two fields per variant: `v:<variant>` is the value, and `r:<variant>`
-- its record, which is the format's number and then the words below. Times are Redis's own, in
-- milliseconds. Anything that does not parse counts as absent.

local WORDS = {
  -- The value: the token of its load, the versions that it saw, its life, and its load's length.
  'id', 'stamp', 'loaded', 'fresh', 'stale', 'kept', 'delta',
  -- The fence, the numbers of the last loads to begin and to store, and how long one may store.
  'fence', 'begun', 'stored', 'hold',
  -- The lock: its token, its expiry, the versions that its holder saw, and whether anyone waits.
  'holder', 'leased', 'holder_stamp', 'waiting',
  -- Loads that ended; failures in a row; no refresh before `retry`; no waiting before `solo`.
  'ended', 'failures', 'retry', 'solo',
}
local NONE = '-'
local TOKENS = { id = 16, stamp = true, fence = 16, holder = 16, holder_stamp = true }

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function integer(number)
  return string.format('%.0f', number)
end

local function parse(text)
  local next_word = string.gmatch(text or '', '%S+')
  if next_word() ~= '1' then return nil end
  local record = {}
  for _, name in ipairs(WORDS) do
    local word, token = next_word() or '', TOKENS[name]
    if not token and #word <= 15 and string.find(word, '^%d+$') then
      record[name] = tonumber(word)
    elseif token and (word == NONE or string.find(word, '^%x+$') and (token == true or #word == token)) then
      record[name] = word
    else
      return nil
    end
  end
  return record
end

local function format(record)
  local words = { '1' }
  for index, name in ipairs(WORDS) do
    words[index + 1] = TOKENS[name] and (record[name] or NONE) or integer(record[name] or 0)
  end
  return table.concat(words, ' ')
end

-- The variant's record, or nil, and its text. A key of another type is deleted.
local function read(variant)
  local text = redis.pcall('HGET', KEYS[1], 'r:' .. variant)
  if type(text) == 'table' then
    if not string.find(text.err, 'WRONGTYPE') then error(text) end
    redis.call('UNLINK', KEYS[1])
    return nil
  end
  return parse(text), text
end

-- Writes a record over itself. That takes no memory, and a full Redis lets a script write once it
-- has deleted something, even nothing.
local function rewrite(variant, record)
  local field, text = 'r:' .. variant, format(record)
  if type(redis.pcall('HSET', KEYS[1], field, text)) == 'table' then
    redis.call('HDEL', KEYS[1], '')
    redis.call('HSET', KEYS[1], field, text)
  end
end

local function variants()
  local found = {}
  for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
    found[#found + 1] = string.match(field, '^r:(.*)')
  end
  return found
end

local function forget(variant)
  redis.call('HDEL', KEYS[1], 'r:' .. variant, 'v:' .. variant)
end

-- When nothing in a record matters any more.
local function ends(record)
  return record and math.max(record.kept, record.hold, record.retry, record.solo) or 0
end

-- A fence or a version. The time goes into it, so that a script that is sent twice cannot bring
-- a deleted one back.
local function new_token(seed)
  return string.sub(redis.sha1hex(seed .. time[1] .. time[2]), 1, 16)
end

-- The version's token. It is made if need be, and lasts at least `life` more.
local function version(key, seed, life)
  local token = redis.pcall('GET', key)
  if type(token) ~= 'string' or #token ~= 16 or not string.find(token, '^%x+$') then
    token = new_token(seed)
    redis.call('SET', key, token, 'PX', integer(2 * life))
  elseif redis.call('PTTL', key) < life then
    redis.call('PEXPIRE', key, integer(2 * life))
  end
  return token
end

-- The versions of the entry's scopes as one word. On a cluster it is ARGV[2]; else they are the
-- keys after the first, which with `life` are made to last.
local function current_stamp(seed, life)
  if #KEYS == 1 then return ARGV[2] end
  local tokens = life and {} or redis.call('MGET', unpack(KEYS, 2))
  for index = 2, #KEYS do
    tokens[index - 1] = life and version(KEYS[index], seed, life) or tokens[index - 1] or '?'
  end
  return table.concat(tokens)
end

-- An ACL may deny this, which must not undo the script's writes.
local function publish(channel, message)
  return type(redis.pcall('PUBLISH', channel, message)) == 'number'
end

