
-- Tickets: see settlements.h and ticket_keys.h.

local settle

local function open_settle()
    local SET_BYTES, KEY_LIFETIME = 64, 2 * 86400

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

    -- A set has a bit for each claim that has been used. By its key's number, it is a list of bytes.
    local sets = {}

    local function open_set(k, expires)
        sets[k] = {byte(values[k] or string.rep('\0', SET_BYTES), 1, SET_BYTES)}
        changes[k] = not values[k] and expires + 1 or true
        return sets[k]
    end

    settle = {}

    -- The first key to be offered stands. It is a record's `amount` and `extra`.
    function settle.share_key(k, t)
        if #(values[k] or '') ~= RECORD_BYTES then
            values[k] = pack(RECORD, COUNTER, 0, 0, 0, t.capacity, t.cost, 0, 0)
        end
        put(k, values[k], clock[1] + KEY_LIFETIME)
        return values[k]
    end

    function settle.write_sets()
        for k, set in pairs(sets) do values[k] = char(unpack(set)) end
    end

    -- Usually only the newest slot of a sliding window changes, and no expiry. Returns the new
    -- record, or nothing if it takes more than that.
    local function adjust_newest_slot(k, period, width, change, at)
        local value = values[k]
        if not value or #value < WINDOW_RECORD_BYTES then return end
        local kind, amount, blocked, older, time, its_period, size, newest =
            read(WINDOW_RECORD, value)
        local start = time + newest * width
        if kind ~= WINDOW or its_period ~= period or #value ~= WINDOW_RECORD_BYTES + size or
            time <= now - period or amount == 0 or amount > 1e15 then
            return
        elseif change > 0 then
            if now >= start + width then return end
        elseif at < start or amount + change < (size > 0 and older + 1 or 0) then
            return
        elseif blocked < now then
            blocked = REFUNDED
        end
        value = pack('<BdI7c0', kind, amount + change, blocked, sub(value, 17))
        if not changes[k] then call('SETRANGE', keys[k], '0', value) end
        values[k] = value
        return value
    end

    -- Makes a run of adjustments from a place in the batch. Their claims are in the set of one key,
    -- unless that is 0. Adds to `answer`, and returns the place after them.
    function settle.run(set_key, t, run, place, answer, answered)
        local expires, k, index, mask, change, at
        expires, place = read('<I4', batch, place)
        local set = set_key > 0 and now < expires * 1e6 and
            (sets[set_key] or open_set(set_key, expires))
        local is_window, period, width = t.kind == WINDOW, t.period, slot_width(t.period)
        for n = answered + 1, answered + run do
            k, index, mask, change, at, place = read('<iBBdd', batch, place)
            local bits = set and set[index]
            if set_key > 0 and (not bits or bits % (2 * mask) >= mask) then
                answer[n] = ABSENT .. CHARGED_NONE
            else
                if bits then set[index] = bits + mask end
                answer[n] = change ~= 0 and
                    (is_window and adjust_newest_slot(k, period, width, change, at) or
                     adjust(k, t, change, at)) or ABSENT
            end
        end
        return place
    end

    return settle
end
