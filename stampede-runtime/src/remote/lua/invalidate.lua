-- Invalidates an entry or a version. A missing one matches no fence and no stamp.
--
-- KEYS: the entry or the version.
-- ARGV: channel, message.
-- Replies 1, or 0 if the message was denied.

redis.call('UNLINK', KEYS[1])
return type(redis.pcall('PUBLISH', ARGV[1], ARGV[2])) == 'number' and 1 or 0
