
-- Tickets: see settlements.h and ticket_keys.h.

local settle

local function open_settle()
    local SHARE_KEY, SET_BYTES, KEY_LIFETIME = 9, 64, 2 * 86400
    if not slow_path then open_slow_path() end

    -- A set has a bit for each claim that has been used. Returns whether this one was still open.
    local function use_claim(k, number, expires)
        local set, place, mask = values[k] or string.rep('\0', SET_BYTES), (number - number % 8) / 8,
            2 ^ (number % 8)
        local bits = byte(set, place + 1)
        if now >= expires * 1e6 or not bits or bits % (2 * mask) >= mask then return false end
        put(k, sub(set, 1, place) .. char(bits + mask) .. sub(set, place + 2),
            not values[k] and expires + 1)
        return true
    end

    -- The parameters that a value was counted under, which load() then has no cause to convert.
    local function own_params(value, t)
        local kind, period, count = fields_of(value, 1)
        local drain = (kind == TOKEN or kind == LEAKY) and count or 0
        t.capacity = math.huge
        if not kind or (kind == t.kind and period == t.period and drain == t.drain) then return t end
        return {kind = kind, period = period, drain = drain, capacity = math.huge, burst = math.huge,
                block = 0, bounds = kind == t.kind and t.bounds}
    end

    -- As `entries_adjust` in store/entries.c. Returns the new record, if there is one.
    local function adjust(k, t, change, at)
        local own = values[k] and own_params(values[k], t) or t
        local count, time, amount, extra, used, blocked, expires = load(k, own)
        if not count or (used == 0 and change < 0) then return end
        if used == 0 then
            own, count, expires = t, t.drain, 0
            time, amount, extra = advance(t.kind, t.period, t.drain, 0, 0, 0, t.bounds)
        end
        if change > 0 then
            count, time, amount, extra = slow_path.added(k, own, change, 0, count, time, amount, extra)
            if own.drain > 0 then
                count, time, amount, extra = slow_path.deferred(own, count, time, amount, extra)
            end
        elseif own.kind == t.kind and (own.period == t.period or t.kind == WINDOW or t.kind == LOG) then
            count, time, amount, extra =
                slow_path.refunded(k, own, -change, at, count, time, amount, extra)
        end
        put(k, encode(own, count, time, amount, extra, blocked, expires))
        return values[k]
    end

    -- The first key to be offered stands. It is a record's `amount` and `extra`.
    local function share_key(k, t)
        if #(values[k] or '') ~= RECORD_BYTES then
            values[k] = pack(RECORD, COUNTER, 0, 0, 0, t.capacity, t.cost, 0, 0)
        end
        put(k, values[k], clock[1] + KEY_LIFETIME)
        return values[k]
    end

    -- Does one item, whose adjustment is at a place in the batch. Returns its answer, and the place
    -- after it.
    function settle(k, t, place)
        if t.opcode == SHARE_KEY then return share_key(k, t), place end
        local set, number, expires, change, at, after = read('<iHI4dd', batch, place)
        if set > 0 and not use_claim(set, number, expires) then return ABSENT .. CHARGED_NONE, after end
        return change ~= 0 and adjust(k, t, change, at) or ABSENT, after
    end

    return settle
end
