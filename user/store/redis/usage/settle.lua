
-- Tickets: see settlements.h and ticket_keys.h.

local settle

local function open_settle()
    local SHARE_KEY, SET_BYTES, KEY_LIFETIME = 9, 64, 2 * 86400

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
        if not slow_path then open_slow_path() end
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
        if change < 0 and blocked < now then blocked = REFUNDED end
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

    -- A set has a bit for each claim that has been used. By its key's number, it is a list of bytes.
    local sets = {}

    local function open_set(k, expires)
        sets[k] = {byte(values[k] or string.rep('\0', SET_BYTES), 1, SET_BYTES)}
        changes[k] = not values[k] and expires + 1 or true
        return sets[k]
    end

    settle = {}

    function settle.write_sets()
        for k, set in pairs(sets) do values[k] = char(unpack(set)) end
    end

    -- Does one item, whose adjustment is at a place in the batch. Returns its answer, and the place
    -- after it.
    function settle.step(k, t, place)
        if t.opcode == SHARE_KEY then return share_key(k, t), place end
        local set, index, mask, expires, change, at, after = read('<iBBI4dd', batch, place)
        if set > 0 then
            set = now < expires * 1e6 and (sets[set] or open_set(set, expires))
            local bits = set and set[index]
            if not bits or bits % (2 * mask) >= mask then return ABSENT .. CHARGED_NONE, after end
            set[index] = bits + mask
        end
        if change == 0 then return ABSENT, after end

        -- Usually it changes only the count of a sliding window's newest slot, and no expiry.
        local value = values[k]
        if value and t.kind == WINDOW and #value >= WINDOW_RECORD_BYTES and not changes[k] then
            local kind, period, count, time, amount, blocked, size = read(WINDOW_RECORD, value)
            local width = (period - period % SLOTS) / SLOTS
            local newest = size > 0 and time + width * byte(value, WINDOW_RECORD_BYTES + 1) or time
            if kind == WINDOW and #value <= WINDOW_RECORD_BYTES + size + 1 and time > now - period and
                amount > 0 and amount < 1e15 and
                (change > 0 and now < newest + width or
                 change < 0 and at >= newest and count + change >= (size > 0 and 1 or 0)) then
                local head = pack('<BI7I7I7I7I7', kind, period, count + change, time, amount + change,
                    change < 0 and blocked < now and REFUNDED or blocked)
                call('SETRANGE', keys[k], '0', head)
                value = head .. sub(value, #head + 1)
                values[k] = value
                return value, after
            end
        end
        return adjust(k, t, change, at) or ABSENT, after
    end

    return settle
end
