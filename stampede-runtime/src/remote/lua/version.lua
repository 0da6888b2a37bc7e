-- Reads a version, and makes it if there is none.
--
-- KEYS: the version.
-- ARGV: a seed for its token, how long it must last.
-- Replies with its token.

return version(KEYS[1], ARGV[1], tonumber(ARGV[2]))
