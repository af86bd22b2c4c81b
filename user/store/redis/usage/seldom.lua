
-- What few calls need: blocks, usage that was counted under other terms, and every deed but a
-- decision. `load` is in batch.lua.

local seldom, load

local function open_seldom()
    local ADD, REFUND = 2, 3
    local BLOCK_AT, MOST = 42, 4e15
    seldom = {}

    function seldom.put_block(k, blocked)
        local value = values[k]
        local expires = math.max(read('<d', value, BLOCK_AT + 8), blocked - blocked % 1e6 + 1e6)
        put(k, value:sub(1, BLOCK_AT - 1) .. pack('<dd', blocked, expires) ..
            value:sub(RECORD_BYTES + 1), expires / 1e6 + 1)
    end

    function seldom.keep_view(k, t, count, time, amount, extra)
        put(k, values[k]:sub(1, RECORD_BYTES) ..
            pack(RECORD, t.kind, t.period, count, time, amount, extra, t.capacity, 0))
    end

    -- Returns its usage and the units in use, or nothing unless it was kept under these very terms.
    function seldom.kept_view(k, t)
        local kind, period, count, time, amount, extra, capacity =
            read(RECORD, values[k], RECORD_BYTES + 1)
        if kind ~= t.kind or period ~= t.period or capacity ~= t.capacity or
            (t.drain > 0 and count ~= t.drain) then
            return
        end
        if kind == LOG and time <= now - period then return 0, 0, 0, 0, 0 end
        return count, advance(kind, period, count, time, amount, extra, t.bounds)
    end

    function seldom.carried(t, is_alike, time, amount, extra, used)
        local count = t.drain
        if not is_alike then
            time, amount, extra = advance(t.kind, t.period, count, 0, 0, 0, t.bounds), used, 0
            if t.kind == LOG and used > 0 then count, time, extra = 1, now, now end
        end
        if t.drain > 0 and used > t.capacity then return count, time, t.capacity, 0, t.capacity end
        return count, time, amount, extra, used
    end

    -- What a daemon admitted by itself. `earlier` is an entry's age or the last window's count.
    local function added(k, t, count, time, amount, extra)
        if t.kind == LOG then
            local at = now - t.earlier
            logs.insert(k, at, t.cost, count)
            count, time = count + 1, amount > 0 and math.min(time, at) or at
            extra = math.max(extra, at)
        elseif t.kind == COUNTER then
            extra = math.min(extra + t.earlier, MOST)
        end
        amount = math.min(amount + t.cost, MOST)
        if t.drain > 0 and amount >= t.capacity then amount, extra = t.capacity, 0 end
        return count, time, amount, extra
    end

    -- Takes back whatever may still be in use of a charge that was made at the time `earlier`.
    local function refunded(k, t, count, time, amount, extra)
        local start = time - t.period
        if t.bounds then start = time == t.bounds[3] and t.bounds[2] or now end
        if t.kind == LOG then
            return logs.remove(k, t.earlier, t.cost, count, time, amount, extra)
        elseif t.drain > 0 then
            local units, part = drained(t.cost, 0, count, t.period, math.max(now - t.earlier, 0))
            if amount < units then return count, time, 0, 0 end
            amount, extra = drained(amount - units, extra, 1, t.period, part)
        elseif t.earlier >= start then
            amount = math.max(amount - t.cost, 0)
        elseif t.kind == COUNTER and t.earlier >= start - t.period then
            extra = math.max(extra - t.cost, 0)
        end
        return count, time, amount, extra
    end

    function seldom.amend(k, t)
        if t.deed == ADD or (t.deed == REFUND and values[k]) then
            local count, time, amount, extra, _, blocked, expires, is_view = load(k, t)
            if t.kind == LOG and not logs then open_logs() end
            if t.kind == LOG and is_view and amount > 0 then logs.insert(k, time, amount, 0) end
            count, time, amount, extra =
                (t.deed == ADD and added or refunded)(k, t, count, time, amount, extra)
            put(k, seal(t, count, time, amount, extra, blocked, expires))
        end
    end

    function seldom.forget(k)
        call('UNLINK', KEYS[k], KEYS[k] .. ':log')
        values[k], changes[k] = false, nil
    end

    return seldom
end
