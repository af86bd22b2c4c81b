#!lua
-- A fleet's usage for invoices (store/meter_rows.h): takes one daemon's totals, or reads a range.
--
-- KEYS: a hash of rows; their names, to be read in order; their names by when they can be dropped;
--       for each daemon's run, the mark that it last left.
-- ARGV: the run, its last mark or 0, its next mark, "1" if it is restoring what Redis has lost;
--       the range to read, as two bounds and a count, or "", "" and 0;
--       then for each row: name, origin, charged, refunded, and the second at which to drop it.
-- Returns "lost" if the last mark is not here, "restoring" while any daemon is, or else "ok" and
-- the name and value of each row that was read.
--
-- A row's value is " ORIGIN:CHARGED:REFUNDED" for each origin.

local rows, names, ends, marks = unpack(KEYS)
local run, last_mark, next_mark, is_restoring, after, before, most = unpack(ARGV, 1, 7)
local FIRST_ROW, PURGED, MARK_LIFE = 8, 250, 62 * 86400
-- Each daemon that is up looks once a second.
local NOTICE = 3

local now = tonumber(redis.call('TIME')[1])

local function purge()
    local ended = redis.call('ZRANGEBYSCORE', ends, '-inf', now, 'LIMIT', 0, PURGED)
    if #ended > 0 then
        redis.call('HDEL', rows, unpack(ended))
        redis.call('ZREM', names, unpack(ended))
        redis.call('ZREM', ends, unpack(ended))
    end
end

-- Only the sum is compared, since both counts grow together with time.
local function merged(value, origin, charged, refunded)
    local own = ' ' .. origin .. ':' .. charged .. ':' .. refunded
    local first = string.find(value, ' ' .. origin .. ':', 1, true)
    if not first then return value .. own end
    local had_charged, had_refunded, rest = string.match(value, '^ %d+:(%d+):(%d+)(.*)', first)
    if rest and had_charged + had_refunded > charged + refunded then return value end
    return string.sub(value, 1, first - 1) .. own .. (rest or '')
end

local function write()
    local wanted, values, fields, new_names, new_ends = {}, {}, {}, {}, {}
    for i = FIRST_ROW, #ARGV, 5 do wanted[#wanted + 1] = ARGV[i] end
    for n, stored in ipairs(redis.call('HMGET', rows, unpack(wanted))) do
        local name, origin, charged, refunded, kept_until = unpack(ARGV, 5 * n + 3, 5 * n + 7)
        if not stored then
            local at = #new_names
            new_names[at + 1], new_names[at + 2] = '0', name
            new_ends[at + 1], new_ends[at + 2] = kept_until, name
        end
        values[name] = merged(values[name] or stored or '', origin, charged, refunded)
        fields[2 * n - 1], fields[2 * n] = name, values[name]
    end
    redis.call('HSET', rows, unpack(fields))
    if #new_names > 0 then
        redis.call('ZADD', names, unpack(new_names))
        redis.call('ZADD', ends, unpack(new_ends))
    end
end

-- The mark is ahead after a call whose answer never came.
local is_lost = (tonumber(redis.call('ZSCORE', marks, run)) or 0) < tonumber(last_mark)
if is_lost or is_restoring == '1' then redis.call('ZADD', marks, now * 1e6, 'restoring') end
if is_lost then return {'lost'} end
if last_mark == '0' then redis.call('ZREMRANGEBYSCORE', marks, 0, (now - MARK_LIFE) * 1e6) end
if next_mark ~= last_mark then redis.call('ZADD', marks, next_mark, run) end
if #ARGV >= FIRST_ROW then write() end
if most == '0' then
    purge()
    return {'ok'}
end

local restoring_at = redis.call('ZSCORE', marks, 'restoring')
if restoring_at and math.abs(now - restoring_at / 1e6) <= NOTICE then return {'restoring'} end
local page = redis.call('ZRANGE', names, '(' .. after, '(' .. before, 'BYLEX', 'LIMIT', 0, most)
local answer = {'ok'}
for n, value in ipairs(#page > 0 and redis.call('HMGET', rows, unpack(page)) or {}) do
    answer[2 * n], answer[2 * n + 1] = page[n], value or ''
end
return answer
