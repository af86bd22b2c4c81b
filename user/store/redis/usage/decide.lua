
-- Runs the operations that the fast path has left, writes what they change, and answers.

-- Of the opcodes in operation.h. A decision is 0.
local PEEK, REFUND, SETTLE, SHARE_KEY = 1, 3, 8, 9

-- Returns a key's usage under the parameters `t`, the units in use, its block's end, its expiry (0
-- if it must be written whole), and whether that usage is only a view (store/entries.h). Returns
-- nothing for a value that is not ours to read, nor to overwrite.
function load(k, t)
    local value = values[k]
    if not value then
        return t.drain, advance(t.kind, t.period, t.drain, 0, 0, 0, t.bounds), 0, 0, 0, 0, 0, false
    end
    local kind, period, count, time, amount, extra, blocked, expires, after = fields_of(value, 1)
    local is_alike, has_view, used = kind == t.kind and period == t.period, after ~= #value + 1, 0
    if not kind or (has_view and select(9, fields_of(value, after)) ~= #value + 1) then return end
    if kind == LOG and amount > 0 and time <= now - period then
        count, time, amount, extra =
            (logs or open_logs()).trim(k, now - period, count, amount, extra)
        local record = pack(RECORD, LOG, period, count, time, amount, extra, blocked, expires)
        put(k, has_view and record .. value:sub(after) or record)
    end
    if blocked > now and t.block > 0 and blocked > now + t.block then -- a reload has shortened it
        blocked = now + t.block;
        (slow_path or open_slow_path()).put_block(k, blocked)
    end
    time, amount, extra, used =
        advance(kind, period, count, time, amount, extra, is_alike and t.bounds)

    local view = has_view and used > 0 and
        {(slow_path or open_slow_path()).kept_view(t, value, after)}
    if view and view[1] then
        count, time, amount, extra, used = unpack(view)
    elseif is_alike and (t.drain == 0 or (count == t.drain and used <= t.capacity)) then
        return count, time, amount, extra, used, blocked, has_view and 0 or expires, false
    else
        count, time, amount, extra, used = (slow_path or open_slow_path()).carried(k, t, is_alike,
            {kind = kind, period = period, count = count, time = time, amount = amount,
             extra = extra, used = used})
    end
    return count, time, amount, extra, used, blocked, 0, true
end

-- Returns what to answer and whether it fits. If it may be charged, also what `commit` needs.
local function check(k, t, is_alone)
    local count, time, amount, extra, used, blocked, expires, is_view = load(k, t)
    if not count then return end
    local before, kind, cost, log, _ = values[k], t.kind, t.cost, nil, nil
    local excess, is_blocked = used + cost - t.capacity, blocked > now and t.block > 0
    local fits = excess <= 0 and not is_blocked
    if fits and kind == LEAKY and cost > 0 and t.takes then
        local patience = t.max_wait + now - time
        local left, part = drained(amount, extra, count, t.period, patience)
        fits = patience >= 0 and left + part == 0
    end

    -- An answer that is not the stored record has no expiry. For a log, its count is of the units
    -- that have left by its time.
    if kind == LOG and excess > 1 and excess <= amount then
        local at = count > 1 and (logs or open_logs()).time_of(k, excess, count, amount, extra)
        before = pack(RECORD, kind, t.period, excess, at or time, amount, extra, blocked, 0)
    elseif before and expires == 0 then
        before = record_of(kind, t.period, 1, time, amount, extra, blocked, 0)
    end
    if t.opcode == PEEK then return before, fits end
    if not fits then
        if is_view then slow_path.keep_view(k, t, count, time, amount, extra) end
        if excess > 0 and cost > 0 and t.block > 0 and not is_blocked then
            if not values[k] then put(k, encode(t, count, time, amount, extra, 0, 0)) end
            (slow_path or open_slow_path()).put_block(k, now + t.block)
        end
    end
    if not fits or cost == 0 or not t.takes then return before, fits end
    if t.shares_turns and not t.dry_run and not (is_alone and turns.stored(k) == '') then
        turns.join(k, t, time, amount, extra)
    end
    if kind == WINDOW then
        count, time, _, extra = add_to_window(t.period, count, time, amount, extra, now, cost)
    elseif kind == LOG then
        log, count = is_view and amount > 0 and {time = time, cost = amount} or count, count + 1
        if amount == 0 or now < time then time = now end
        if now > extra then extra = now end
    end
    local value, expiry = encode(t, count, time, amount + cost, extra, blocked, expires)
    if t.charged and before == values[k] and not (before and t.drain > 0) then
        t.charged[before], t.expiries[before] = value, expiry
    end
    return before, true, value, expiry, log
end

-- `log` is how many entries a log has or, for a view, the one entry that it has yet to be given.
local function commit(k, t, value, expiry, log)
    if log then
        local insert = (logs or open_logs()).insert
        if type(log) == 'table' then
            insert(k, log.time, log.cost, 0)
            log = 1
        end
        insert(k, now, t.cost, log)
    end
    put(k, value, expiry)
end

local held, holding, enforced_fit, all_fit = nil, 0, true, true

-- Does one item, and returns its answer. Charges are held back until their operation's last item.
local function step(k, t, is_last)
    local before, fits, expiry, log, spans = values[k], nil, nil, nil, nil
    local value = t.charged and t.charged[before]
    if value then
        expiry = t.expiries[before]
    elseif t.opcode == SHARE_KEY then
        before = (settle or open_settle()).share_key(k, t)
    elseif t.opcode > PEEK and t.opcode ~= REFUND then
        before = (recover or open_recover())(k, t)
    else
        if t.opcode <= PEEK then
            if t.shares_turns then spans = (turns or open_turns()).stored(k) end
            before, fits, value, expiry, log = check(k, t, is_last and holding == 0)
        else
            before, fits = nil, (slow_path or open_slow_path()).adjust(k, t)
        end
        if fits == nil then
            before, enforced_fit, all_fit = string.rep('\255', RECORD_BYTES), false, false
        elseif not fits then
            all_fit, enforced_fit = false, enforced_fit and t.dry_run
        end
    end
    if spans then before = (before or ABSENT) .. char(#spans / 16) .. spans end
    if is_last then
        if turns and not turns.settle(enforced_fit) then enforced_fit, all_fit = false, false end
        if value and (all_fit or (enforced_fit and not t.dry_run)) then
            commit(k, t, value, expiry, log)
        end
        for i = 1, holding, 5 do
            if all_fit or (enforced_fit and not held[i + 1].dry_run) then
                commit(held[i], held[i + 1], held[i + 2], held[i + 3], held[i + 4])
            end
        end
        if not all_fit then
            before = (before or ABSENT) .. (enforced_fit and CHARGED_ENFORCED or CHARGED_NONE)
        end
        holding, enforced_fit, all_fit = 0, true, true
    elseif value then
        held = held or {}
        held[holding + 1], held[holding + 2] = k, t
        held[holding + 3], held[holding + 4], held[holding + 5] = value, expiry, log
        holding = holding + 5
    end
    return before
end

-- Light users' records are often identical. So parameters that many items share memoise what a
-- charge makes of each record, in `charged` and `expiries`.
local params, at = {}, params_at
while at < items_at do
    local opcode, kind, flags, period, rate, capacity, cost, block, max_wait, earlier, after =
        read('<BBBddddddd', batch, at)
    local bounds, memoises = false, record_count > 2 and kind ~= LOG and flags % 4 < 2
    if kind > 8 then bounds, after = {read('<ddddd', batch, after)}, after + 40 end
    params[#params + 1], at = {
        opcode = opcode, kind = kind, dry_run = flags % 2 == 1, shares_turns = flags % 4 >= 2,
        is_simple = flags % 8 >= 4, takes = flags < 8, period = period, capacity = capacity,
        burst = capacity, cost = cost, block = block, max_wait = max_wait, earlier = earlier,
        bounds = bounds, drain = (kind == TOKEN or kind == LEAKY) and rate or 0,
        charged = memoises and {}, expiries = memoises and {},
    }, after
end

local function write(k, value, expiry)
    if not expiry then return call('SETRANGE', keys[k], '0', value) end
    call('SET', keys[k], value, 'EXAT', digits(expiry))
    if logs and logs.grown[k] then call('EXPIREAT', logs.grown[k], digits(expiry)) end
end

local answer, answered = {pack('<d', now)}, 1
while at <= #batch do
    local first, number, is_last, run
    first, number, is_last, run, at = read('<iiBH', batch, at)
    local t = params[number]
    if t.opcode == SETTLE then
        at = (settle or open_settle()).run(first, t, run, at, answer, answered)
        answered = answered + run
    else
        local charged, expiries = run > 0 and t.charged, t.expiries
        local was_fast = run > 0 and t.is_simple
        for k = first, run > 0 and first + run - 1 or first do
            local before = values[k]
            if was_fast and not (left_over and left_over[k]) then
                -- The fast path has charged it.
            elseif charged and charged[before] then
                write(k, charged[before], expiries[before])
            else
                before = step(k, t, is_last == 1)
            end
            answered = answered + 1
            answer[answered] = before or ABSENT
        end
    end
end

if settle then settle.write_sets() end
for k, expiry in pairs(changes) do write(k, values[k], expiry ~= true and expiry) end
return table.concat(answer)
