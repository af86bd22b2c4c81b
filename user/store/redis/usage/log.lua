
-- A sliding log's sorted set. An entry's score is its time. Its member is four bytes that make it
-- unique, and then its cost unless that is 1.
--
-- Redis may have evicted the set without its record, or the record without its set. So ranks count
-- from the newest entry, and each trim checks the record's count.

local logs

local function open_logs()
    -- By a key's number, the sets that have gained an entry and so need their record's expiry.
    logs = {grown = {}}
    -- About a millisecond's work.
    local MOST_SEARCHED = 1000

    local function key_of(k)
        return keys[k] .. ':log'
    end

    local function cost_of(member)
        return #member == 4 and 1 or read('<d', member, 5)
    end

    local function range(key, first, last)
        return call('ZRANGE', key, digits(first), digits(last), 'WITHSCORES')
    end

    local function time_at(key, rank)
        return tonumber(range(key, rank, rank)[2])
    end

    -- Sums the costs of at most `count` entries, from the rank `first` on towards the newest, or
    -- with 'REV' towards the oldest, up to `horizon` or until there are `enough`.
    local function walk(key, first, count, horizon, enough, ...)
        local sum, time, finish, size = 0, nil, first + count, 8
        while first < finish do
            local last = math.min(first + size, finish) - 1
            local page = call('ZRANGE', key, digits(first), digits(last), 'WITHSCORES', ...)
            for i = 1, #page, 2 do
                time = tonumber(page[i + 1])
                if time > horizon then return sum, time end
                sum = sum + cost_of(page[i])
                if sum >= enough then return sum, time end
            end
            first, size = last + 1, math.min(2 * size, MOST_SEARCHED)
        end
        return sum, time
    end

    local function recount(key)
        local count = call('ZCARD', key)
        if count == 0 then return 0, 0, 0, 0 end
        return count, time_at(key, 0), walk(key, -count, count, math.huge, math.huge)
    end

    -- `count` is how many entries it has had.
    function logs.insert(k, time, cost, count)
        local key = key_of(k)
        if count == 0 and values[k] then call('UNLINK', key) end
        repeat
            local member = pack(cost == 1 and '<I4' or '<I4d', (time + count) % 2 ^ 32, cost)
            count = count + 1
        until call('ZADD', key, 'NX', digits(time), member) == 1
        logs.grown[k] = key
    end

    -- What the entries up to `horizon` cost. After a long rest it is quicker to sum the others.
    local function cost_until(key, horizon, count, amount)
        local later = count > MOST_SEARCHED and call('ZCOUNT', key, '(' .. digits(horizon), '+inf')
        if later and later < count / 2 then
            return amount - walk(key, -later, later, math.huge, math.huge)
        end
        return (walk(key, -count, count, horizon, math.huge))
    end

    -- These two return the usage that is left.
    function logs.trim(k, horizon, count, amount, newest)
        if newest <= horizon then return 0, 0, 0, 0 end
        local key = key_of(k)
        local cost = amount > count and cost_until(key, horizon, count, amount)
        local gone = call('ZREMRANGEBYSCORE', key, '-inf', digits(horizon))
        count = count - gone
        -- This gives one entry only if the set has exactly `count`.
        local oldest = count > 0 and range(key, -count - 1, -count)
        if not oldest or #oldest ~= 2 then return recount(key) end
        return count, tonumber(oldest[2]), amount - (cost or gone), newest
    end

    function logs.remove(k, at, cost, count, time, amount, newest)
        local key = key_of(k)
        while cost > 0 and count > 0 do
            local found = call('ZRANGE', key, digits(at), digits(time), 'BYSCORE', 'REV', 'LIMIT',
                '0', '1', 'WITHSCORES')
            if #found == 0 then break end
            local units = cost_of(found[1])
            if units > cost then logs.insert(k, tonumber(found[2]), units - cost, count) end
            call('ZREM', key, found[1])
            count, amount = units > cost and count or count - 1, amount - math.min(units, cost)
            cost = cost - units
        end
        if count == 0 or amount <= 0 then return 0, 0, 0, 0 end
        return count, time_at(key, -count) or time, amount, time_at(key, -1) or newest
    end

    -- The time of the entry that takes the oldest `units` with it. If that lies deep in a log of
    -- unequal costs, the entries that were not read are taken to cost the same.
    function logs.time_of(k, units, count, amount, newest)
        local key, searched, sum, time = key_of(k), math.min(count, MOST_SEARCHED), nil, nil
        if count == amount then return time_at(key, units - count - 1) or newest end
        local is_late = units > amount / 2
        if is_late then
            units = amount - units + 1
            sum, time = walk(key, 0, searched, math.huge, units, 'REV')
        else
            sum, time = walk(key, -count, searched, math.huge, units)
        end
        if sum >= units or searched == count then return time or newest end
        local entries, left = multiply_divide(units - sum, count - searched, amount - sum)
        entries = searched + entries + (left > 0 and 1 or 0)
        return time_at(key, is_late and -entries or entries - count - 1) or newest
    end

    return logs
end
