
-- Resets, and restoring what Redis has lost: see resets.h and recovery.h. An operation to restore
-- is a comparison, and then the usage and the block, which count only if the comparison says so.

local recover

local function open_recover()
    local ADD, RESET, COMPARE, RAISE = 2, 4, 5, 6
    local FIXED = 3
    -- An epoch outlasts every daemon's memory of it, or one of them would make the reset again.
    local EPOCH_SLACK = 60e6
    local counts = {}
    if not slow_path then open_slow_path() end

    local function epoch_key(k)
        return keys[k]:gsub(':v1:{', ':v2:{') .. ':reset'
    end

    local function epoch_of(k)
        return tonumber(call('MGET', epoch_key(k))[1]) or 0
    end

    -- `earlier` is the epoch and `block` how long it is to last. Answers with how long it will.
    local function reset(k, t)
        local kind, period, _, _, _, _, blocked, expires = fields_of(values[k] or '', 1)
        local finish = now + t.block
        if kind and period < 4e14 and math.max(blocked, expires) < now + 8e14 then
            finish = math.max(finish, blocked, kind == WINDOW and now + period or expires)
        end
        call('UNLINK', keys[k], keys[k] .. ':log', keys[k] .. ':turns')
        values[k], changes[k] = false, nil
        if t.earlier > 0 then
            call('SET', epoch_key(k), digits(math.max(t.earlier, epoch_of(k))), 'PXAT',
                digits((finish + EPOCH_SLACK) / 1000))
        end
        return pack(RECORD, COUNTER, 0, 0, finish, 0, 0, 0, 0)
    end

    -- `max_wait` is the operation's deadline. `cost`, unless 0, is the age of a log's last entry.
    local function compare(k, t)
        local epoch = epoch_of(k)
        if epoch < t.earlier then reset(k, t) end
        counts.block = now <= t.max_wait and epoch <= t.earlier
        local kind, _, _, _, _, newest = fields_of(values[k] or '', 1)
        counts.usage = counts.block and not (t.cost > 0 and kind == LOG and newest >= now - t.cost)
    end

    -- `earlier` is as for ADD or, unless 0, a fixed window's end. A record of another kind or
    -- period is taken to be the later one. So is one with a refund, which the daemon may have missed.
    local function raise(k, t)
        local kind, period, _, _, _, _, blocked = fields_of(values[k] or '', 1)
        if kind and (kind ~= t.kind or period ~= t.period or blocked == REFUNDED) then return end
        local count, time, amount, extra, used = load(k, t)
        local is_fixed = (t.kind == FIXED or t.bounds) and t.earlier > 0
        if not count or (is_fixed and time > t.earlier + t.period / 2) then return end
        local lack = setmetatable({opcode = ADD}, {__index = t})
        lack.cost = math.max(t.cost - (t.kind == COUNTER and amount or used), 0)
        lack.earlier = t.kind == COUNTER and math.max(t.earlier - extra, 0) or t.earlier
        if lack.cost > 0 or (t.kind == COUNTER and lack.earlier > 0) then
            slow_path.adjust(k, lack)
        end
    end

    local function block(k, t)
        values[k] = values[k] or encode(t, 0, now, 0, 0, 0, 0)
        local blocked = select(7, fields_of(values[k], 1))
        if blocked and blocked < now + t.block then slow_path.put_block(k, now + t.block) end
    end

    -- Does one item, and returns its answer. To add, `max_wait` is the epoch of the usage.
    function recover(k, t)
        if t.opcode == RESET then return reset(k, t) end
        if t.opcode == ADD then
            if epoch_of(k) <= t.max_wait then slow_path.adjust(k, t) end
        elseif t.opcode == COMPARE then
            compare(k, t)
        elseif t.opcode == RAISE then
            if counts.usage then raise(k, t) end
        elseif counts.block then
            block(k, t)
        end
    end

    return recover
end
