
-- What few calls need: blocks, usage that was counted under other parameters, additions and
-- refunds. `load` is in decide.lua.

local slow_path, load

local function open_slow_path()
    local ADD, REFUND = 2, 3
    local MOST, CARRIED_PARTS, LONGEST_DEBT = 4e15, 50, 3660 * 86400e6
    slow_path = {}

    function slow_path.put_block(k, blocked)
        local kind, period, count, time, amount, extra, _, expires, after = fields_of(values[k], 1)
        if kind == WINDOW then
            local t = {kind = kind, period = period}
            local _, expiry = encode(t, count, time, amount, extra, 0, 0)
            expires = (expiry - 1) * 1e6
        end
        expires = math.max(expires, blocked - blocked % 1e6 + 1e6)
        put(k, record_of(kind, period, count, time, amount, extra, blocked, expires) ..
            values[k]:sub(after), expires / 1e6 + 1)
    end

    -- The value's length changes, so it is written whole, which putting its block back sees to.
    function slow_path.keep_view(k, t, count, time, amount, extra)
        local blocked, _, after = select(7, fields_of(values[k], 1))
        values[k] = values[k]:sub(1, after - 1) ..
            record_of(t.kind, t.period, count, time, amount, extra, t.capacity, 0)
        slow_path.put_block(k, blocked)
    end

    -- Returns its usage and the units in use, or nothing unless it was kept for these parameters.
    function slow_path.kept_view(t, value, at)
        local kind, period, count, time, amount, extra, capacity = fields_of(value, at)
        if kind ~= t.kind or period ~= t.period or capacity ~= t.capacity or
            (t.drain > 0 and count ~= t.drain) then
            return
        end
        if kind == LOG and time <= now - period then return 0, 0, 0, 0, 0 end
        return count, advance(kind, period, count, time, amount, extra, t.bounds)
    end

    -- A sliding window's slots, oldest first, each as its start and its count.
    local function slots_of(period, count, time, extra)
        local slots, at = {}, 2
        while extra ~= 0 and at <= #extra do
            local start, units = time, nil
            at, time, units = pass_slots(extra, at, at, start, slot_width(period), start)
            slots[#slots + 1] = {start, units}
        end
        slots[#slots + 1] = {time, count}
        return slots
    end

    -- The usage of those slots that have a count and are still in the window.
    local function window_of(period, slots)
        local count, time, amount, extra = 0, 0, 0, 0
        -- The newest slot lies ahead if Redis's clock has gone back.
        local horizon = math.max(now, slots[#slots][1]) - period
        for _, slot in ipairs(slots) do
            if slot[2] > 0 and slot[1] > horizon then
                count, time, amount, extra =
                    add_to_window(period, count, time, amount, extra, slot[1], slot[2])
            end
        end
        return count, time, amount, extra
    end

    -- Adds to the slot of any time. Returns the usage.
    local function added_to_window(period, count, time, amount, extra, at, cost)
        if at == now then
            return add_to_window(period, count, time, amount, extra, at, math.min(cost, MOST - amount))
        end
        local slots = amount > 0 and slots_of(period, count, time, extra) or {}
        local start, place = amount > 0 and at - (at - time) % slot_width(period) or at, 1
        while slots[place] and slots[place][1] < start do place = place + 1 end
        if not slots[place] or slots[place][1] > start then
            table.insert(slots, place, {start, 0})
        end
        slots[place][2] = slots[place][2] + math.min(cost, MOST - amount)
        return window_of(period, slots)
    end

    local function refunded_from_window(period, count, time, amount, extra, at, cost)
        local newest = extra ~= 0 and time + byte(extra) * slot_width(period) or time
        if at >= newest and cost < count then return count - cost, time, amount - cost, extra end
        if at >= newest and extra == 0 then return 0, 0, 0, 0 end
        local slots = slots_of(period, count, time, extra)
        for i = #slots, 1, -1 do
            local units = slots[i][1] <= at and math.min(cost, slots[i][2]) or 0
            slots[i][2], cost = slots[i][2] - units, cost - units
        end
        return window_of(period, slots)
    end

    -- These two are as `bucket_rewind` and `bucket_defer` in user/limit/bucket.c.
    local function rewound(period, count, time, amount, extra)
        if time <= now then return time, amount, extra end
        local units, part = multiply_divide(count, time - now, period)
        if extra + part >= period then units, part = units + 1, part - period end
        return now, amount + units, extra + part
    end

    function slow_path.deferred(t, count, time, amount, extra)
        local debt, most = amount - t.burst, math.max(now + LONGEST_DEBT - time, 0)
        if debt < 0 or debt + extra == 0 then return count, time, amount, extra end
        local span = debt * t.period / count <= 2 * most and drain_time(t, debt, extra) or most
        return count, time + math.min(span, most), t.burst, 0
    end

    -- When the oldest unit in use was charged, or the 2nd, and so on, as far as its kind knows.
    local function time_of(k, old, unit)
        local start = old.time - old.period
        if old.kind == WINDOW then
            old.slots = old.slots or slots_of(old.period, old.count, old.time, old.extra)
            for _, slot in ipairs(old.slots) do
                unit = unit - slot[2]
                if unit <= 0 then return slot[1] end
            end
        elseif old.kind == LOG then
            if old.count <= 1 then return old.time end
            return (logs or open_logs()).time_of(k, unit, old.count, old.amount, old.extra)
        elseif old.kind == COUNTER then
            local share = old.used - old.amount
            if unit <= share then
                return now - old.period + multiply_divide(old.time - now, unit, share)
            end
            return start + multiply_divide(math.max(now - start, 0), unit - share, old.amount)
        elseif old.kind ~= TOKEN and old.kind ~= LEAKY then
            return start
        end
        return now
    end

    -- The first moment that counts under the parameters `t`, whose empty usage has this `time`.
    local function start_of(t, time)
        if t.kind == WINDOW or t.kind == COUNTER or t.kind == LOG or t.drain > 0 then
            return now - t.period + 1
        end
        for i = 2, t.bounds and 5 or 0 do
            if now < t.bounds[i] then return time - (t.bounds[i] - t.bounds[i - 1]) end
        end
        return time - t.period
    end

    -- As `recounted` in user/limit/limit.c.
    local function recounted(k, t, old)
        local count = t.drain
        local time, amount, extra = advance(t.kind, t.period, t.drain, 0, 0, 0, t.bounds)
        local keeps_times = old.kind == WINDOW or old.kind == LOG
        local are_buckets = t.drain > 0 and (old.kind == TOKEN or old.kind == LEAKY)
        local used = (t.period >= old.period or keeps_times or are_buckets) and old.used or 0
        local start, parts, done, _ = start_of(t, time), math.min(used, CARRIED_PARTS), 0, nil
        for part = 1, parts do
            local at = math.min(time_of(k, old, done + 1), now)
            local units = multiply_divide(used, part, parts) - done
            done = done + units
            if at < start and keeps_times then
                units = 0
            elseif t.kind == WINDOW then
                count, time, _, extra =
                    add_to_window(t.period, count, time, amount, extra, math.max(at, start), units)
            end
            amount = amount + units
        end
        if t.kind == LOG and amount > 0 then return 1, now, amount, now, amount end
        return count, time, amount, extra, amount
    end

    -- What the `old` usage comes to under the parameters `t`, and the units in use.
    function slow_path.carried(k, t, is_alike, old)
        local count, time, amount, extra, used = t.drain, old.time, old.amount, old.extra, old.used
        if not is_alike then
            count, time, amount, extra, used = recounted(k, t, old)
        elseif t.drain > 0 then
            time, amount, extra = rewound(old.period, old.count, time, amount, extra)
            used = extra > 0 and amount + 1 or amount
        end
        if t.drain > 0 and used > t.capacity then return count, time, t.capacity, 0, t.capacity end
        return count, time, amount, extra, used
    end

    -- Charges whether or not it fits. `earlier` is an entry's age or the last window's count.
    function slow_path.added(k, t, cost, earlier, count, time, amount, extra)
        if t.kind == WINDOW then
            return added_to_window(t.period, count, time, amount, extra, now - earlier, cost)
        end
        cost = math.min(cost, MOST - amount)
        if t.kind == LOG and cost > 0 then
            local at = now - earlier;
            (logs or open_logs()).insert(k, at, cost, count)
            count, time = count + 1, amount > 0 and math.min(time, at) or at
            extra = math.max(extra, at)
        elseif t.kind == COUNTER then
            extra = math.min(extra + earlier, MOST)
        end
        return count, time, amount + cost, extra
    end

    -- As `usage_refund` in user/limit/limit.h.
    function slow_path.refunded(k, t, cost, at, count, time, amount, extra)
        if t.kind == WINDOW then
            return refunded_from_window(t.period, count, time, amount, extra, at, cost)
        elseif t.kind == LOG then
            return (logs or open_logs()).remove(k, at, cost, count, time, amount, extra)
        elseif t.drain > 0 then
            local units, part = drained(cost, 0, count, t.period, math.max(now - at, 0))
            time, amount, extra = rewound(t.period, count, time, amount, extra)
            if amount < units then return count, time, 0, 0 end
            return slow_path.deferred(t, count, time, drained(amount - units, extra, 1, t.period, part))
        end
        local start = time - t.period
        if t.bounds then start = time - (t.bounds[3] - t.bounds[2]) end
        local current = at >= start and math.min(cost, amount) or 0
        if t.kind == COUNTER and at >= start - t.period then
            extra = math.max(extra - (cost - current), 0)
        end
        return count, time, amount - current, extra
    end

    -- Adds what a daemon admitted by itself, or refunds. Returns nothing if the value is not ours.
    function slow_path.adjust(k, t)
        if t.opcode == ADD or (t.opcode == REFUND and values[k]) then
            local count, time, amount, extra, _, blocked, expires, is_view = load(k, t)
            if not count then return end
            if t.kind == LOG and is_view and amount > 0 then
                (logs or open_logs()).insert(k, time, amount, 0)
            end
            count, time, amount, extra = slow_path[t.opcode == ADD and 'added' or 'refunded'](
                k, t, t.cost, t.earlier, count, time, amount, extra)
            if t.drain > 0 and amount >= t.capacity then amount, extra = t.capacity, 0 end
            put(k, encode(t, count, time, amount, extra, blocked, expires))
        end
        return true
    end

    return slow_path
end
