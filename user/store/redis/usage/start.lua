-- The usage script runs a batch of operations; codec.c writes its argument and reads its answer.
-- It is the files of this directory, joined in the order of scripts.c. It repeats user/limit/ and
-- store/memory.c, and tests/unit/lua_test.c checks that the two agree.
--
-- Times are microseconds, and every number is a whole one below 2^53.
--
-- Redis runs a script from its top on each call, and pays for each function that it makes. So
-- fast_path.lua comes early, and the files for rare cases make theirs only when a call needs them.

-- This file reads the clock and the keys.

local call, pack, read = redis.call, struct.pack, struct.unpack
local byte, sub = string.byte, string.sub

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- `values` has each record by its key's number, or false. The records' keys come before all others.
local batch, keys, values = ARGV[#ARGV], KEYS, nil
local record_count, simple_count, params_at, items_at, fast_at = read('<iiii', batch)
if #ARGV == 1 then
    local MOST_ARGUMENTS = 4000 -- Lua's stack holds 8000
    values = call('MGET',
        unpack(keys, 1, record_count < MOST_ARGUMENTS and record_count or MOST_ARGUMENTS))
    for k = MOST_ARGUMENTS + 1, record_count do values[k] = call('MGET', keys[k])[1] end
else
    -- A Cluster takes keys of several slots only as arguments, and one slot in each command. If any
    -- key is on another node, or may be because its slot is moving, nothing is done.
    local try = redis.pcall
    keys, values = ARGV, {}
    for k = 1, #keys - 1 do
        local value = try('MGET', keys[k])[1]
        if value == nil then return 0 end
        if k <= record_count then values[k] = value end
    end
end
