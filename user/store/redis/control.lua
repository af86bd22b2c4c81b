#!lua
-- A fleet's bans, tiers and resets: takes one daemon's changes, and returns those after its cursor.
--
-- KEYS: a hash of facts; their names by version; their names by when they can be dropped; the
--       last versions that calls have ended on.
-- ARGV: the cursor, the channel to announce changes on, then for each change its name, how to merge
--       it, its value ("" when undone) and how many milliseconds it holds (-1 for ever).
-- Returns the first and the last version, the next cursor, and "lost" if no call has ended on the
-- cursor as far as this server knows. Then for each fact: name, value, milliseconds left, version.
--
-- A fact is "END VALUE". One that has ended or was undone stays as long as any earlier form of it
-- could still be in force on a daemon that was away.

local facts, versions, ends, history = unpack(KEYS)
local PAGE, HISTORY, FOR_EVER = 500, 10000, 9e15

local first, last = unpack(redis.call('HMGET', facts, 'first', 'last'))
if #ARGV == 2 and (last or '0') == ARGV[1] then
    return {first or '0', ARGV[1], ARGV[1], ''}
end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
-- Versions follow the clock, so that a replica which takes over repeats none that it has missed.
local version = math.max(tonumber(last) or 0, clock[1] * 1000000 + clock[2])

local function digits(number)
    return string.format('%d', number)
end

local function parse(fact)
    local finish, value = string.match(fact or '', '^(%d+) (.*)$')
    return tonumber(finish), value
end

local function change(name, merge, value, left)
    local finish = left < 0 and FOR_EVER or now + left
    local standing = parse(redis.call('HGET', facts, name))
    if standing and merge == 'offer' then return end
    if not standing or merge == 'set' or finish > standing then
        redis.call('HSET', facts, name, digits(value == '' and 0 or finish) .. ' ' .. value)
        redis.call('ZADD', ends, 'GT', digits(finish), name)
    end
    version = version + 1
    first, last = first or digits(version), digits(version)
    redis.call('ZADD', versions, last, name)
end

local function drop_ended()
    local names = redis.call('ZRANGEBYSCORE', ends, '-inf', digits(now), 'LIMIT', 0, 2 * PAGE)
    if #names > 0 then
        redis.call('HDEL', facts, unpack(names))
        redis.call('ZREM', versions, unpack(names))
        redis.call('ZREM', ends, unpack(names))
    end
end

local last_before = last
for i = 3, #ARGV, 4 do
    change(ARGV[i], ARGV[i + 1], ARGV[i + 2], tonumber(ARGV[i + 3]))
end
if last ~= last_before then
    redis.call('HSET', facts, 'first', first, 'last', last)
    redis.call('ZADD', history, last, last)
    redis.call('ZREMRANGEBYRANK', history, 0, -HISTORY - 1)
    drop_ended()
    -- A user without the right to the channel still gets changes by asking.
    redis.pcall('PUBLISH', ARGV[2], '')
end

local page =
    redis.call('ZRANGEBYSCORE', versions, '(' .. ARGV[1], '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE)
local cursor = #page == 2 * PAGE and digits(page[#page]) or last
local nearest = redis.call('ZREVRANGEBYSCORE', history, ARGV[1], '-inf', 'LIMIT', 0, 1)[1]
local is_lost = nearest and nearest ~= ARGV[1]
local answer = {first or '0', last or '0', cursor or '0', is_lost and 'lost' or ''}
local names = {}
for i = 1, #page / 2 do names[i] = page[2 * i - 1] end
for i, fact in ipairs(#names > 0 and redis.call('HMGET', facts, unpack(names)) or {}) do
    local finish, value = parse(fact)
    if finish then
        local at = #answer
        answer[at + 1], answer[at + 2] = names[i], value
        answer[at + 3] = finish == FOR_EVER and -1 or math.max(finish - now, 0)
        answer[at + 4] = page[2 * i] + 0
    end
end
return answer
