#!lua
-- Decides a batch of orders on Redis's clock. This is user/limit/ and store/memory.c once more, and
-- tests/unit/lua_test.c holds it to them. batch.c writes its arguments and reads its answer.
--
-- The answer is the time, then each item's record as it was before its order. From those the daemon
-- works out the same verdict, and the waits and counts that go with it, at no cost to Redis.
--
-- The first line makes Redis refuse the script before it starts if it could not write.
-- Times are microseconds, and every number is a whole one below 2^53.

local call, pack, read, floor = redis.call, struct.pack, struct.unpack, math.floor

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- A kind is an algorithm plus 1, plus 8 times its calendar; every kind not named is a fixed window.
local COUNTER, LOG, TOKEN, LEAKY = 1, 2, 4, 5
local DECIDE, LOOK, ADD, REFUND, FORGET = 0, 1, 2, 3, 4

-- kind, period, count, time, amount, extra, when its block ends, when the key expires
--   window: `time` is its end, `amount` its count, and `extra` the previous window's
--   bucket: holds amount + extra / period units at `time`, and drains `count` a period
--   log:    `count` entries from `time` to `extra`, which cost `amount` together
-- A second record may follow: a kept view (store/entries.h), with a capacity for a block's end.
local RECORD, RECORD_BYTES, AMOUNT_AT = '<Bddddddd', 57, '25'
local BLOCK_AT, MOST = 42, 4e15

local values, changed, expiries, logs = nil, {}, {}, {}

-- Lua's own way to write a number is slow, and a batch needs only a few different ones.
local written = {}
local function digits(number)
    local text = written[number]
    if not text then
        text = string.format('%d', number)
        written[number] = text
    end
    return text
end

-- The quotient and remainder of a * b / divisor, though the product may be too large for a double.
local function multiply_divide(a, b, divisor)
    local product = a * b
    if product < 2 ^ 52 then
        local remainder = product % divisor
        return (product - remainder) / divisor, remainder
    end
    local quotient, remainder, part = 0, 0, a % divisor
    local whole = (a - part) / divisor
    while b > 0 do
        if b % 2 == 1 then
            quotient, remainder = quotient + whole, remainder + part
            if remainder >= divisor then quotient, remainder = quotient + 1, remainder - divisor end
        end
        b, whole, part = floor(b / 2), whole * 2, part * 2
        if part >= divisor then whole, part = whole + 1, part - divisor end
    end
    return quotient, remainder
end

local function bucket_less(amount, extra, units, part, period)
    amount, extra = amount - units, extra - part
    if extra < 0 then amount, extra = amount - 1, extra + period end
    if amount < 0 then return 0, 0 end
    return amount, extra
end

-- `bounds` are those of the days or months around now. As in C, no window is cut to a sliver.
local function next_window_end(last_end, period, bounds)
    for i = 2, bounds and 4 or 0 do
        local first, last = bounds[i - 1], bounds[i]
        if first <= now and now < last then
            return last - last_end < (last - first) / 2 and bounds[i + 1] or last
        end
    end
    return (now - last_end < period and last_end or now - now % period) + period
end

-- A log's sorted set has each entry's time as its score. The member is four bytes that make it
-- unique, and then its cost unless that is 1.
local function log_key(k)
    return KEYS[k] .. ':log'
end

local function cost_of(member)
    return #member == 4 and 1 or read('<d', member, 5)
end

local function log_insert(k, time, cost, count)
    local key = log_key(k)
    if count == 0 then call('UNLINK', key) end
    repeat
        local member = pack(cost == 1 and '<I4' or '<I4d', (time + count) % 2 ^ 32, cost)
        count = count + 1
    until call('ZADD', key, 'NX', digits(time), member) == 1
    logs[k] = key
end

local function log_time_at(key, rank)
    return tonumber(call('ZRANGE', key, digits(rank), digits(rank), 'WITHSCORES')[2])
end

-- From the oldest entry on, sums costs up to `horizon` or until there are `enough`.
local function log_walk(key, horizon, enough)
    local sum, time, rank = 0, nil, 0
    repeat
        local page = call('ZRANGE', key, rank, 2 * rank + 7, 'WITHSCORES')
        for i = 1, #page, 2 do
            time = tonumber(page[i + 1])
            if time > horizon then return sum, time end
            sum = sum + cost_of(page[i])
            if sum >= enough then return sum, time end
        end
        rank = 2 * rank + 8
    until #page == 0
    return sum, time
end

local function log_trim(k, horizon, count, amount, newest)
    if newest <= horizon then return 0, 0, 0, 0 end
    local key = log_key(k)
    local cost = amount > count and log_walk(key, horizon, MOST)
    local gone = call('ZREMRANGEBYSCORE', key, '-inf', digits(horizon))
    local oldest = log_time_at(key, 0)
    if not oldest then return 0, 0, 0, 0 end
    return count - gone, oldest, amount - (cost or gone), newest
end

-- In place of the whole log: how many units leave first, by when, and when the last one does.
local function log_summary(k, t, count, time, amount, newest, blocked)
    local units = amount + t.cost - t.capacity
    if units <= 1 or units > amount then
        units = 1
    elseif count == amount then
        time = log_time_at(log_key(k), units - 1) or newest
    elseif count > 1 then
        time = select(2, log_walk(log_key(k), newest, units)) or newest
    end
    return pack(RECORD, LOG, t.period, units, time, amount, newest, blocked, 0)
end

local function log_remove(k, at, cost, count, time, amount, newest)
    local key = log_key(k)
    for _, member in ipairs(call('ZRANGEBYSCORE', key, digits(at), digits(at))) do
        if count > 0 and cost_of(member) == cost then
            call('ZREM', key, member)
            return count - 1, log_time_at(key, 0) or 0, amount - cost, log_time_at(key, -1) or 0
        end
    end
    return count, time, amount, newest
end

-- Lets time pass. Returns the usage, and the units in use.
local function advance(k, kind, period, count, time, amount, extra, bounds)
    if kind == COUNTER then
        if now >= time then
            if amount > 0 and now - time < period then
                time, amount, extra = time + period, 0, amount
            else
                time, amount, extra = now - now % period + period, 0, 0
            end
        end
        if extra == 0 then return count, time, amount, 0, amount end
        local share, part = multiply_divide(extra, time - now, period)
        return count, time, amount, extra, amount + (part > 0 and share + 1 or share)
    elseif kind == TOKEN or kind == LEAKY then
        if now > time then
            if amount + extra > 0 then
                local units, part = multiply_divide(count, now - time, period)
                amount, extra = bucket_less(amount, extra, units, part, period)
            end
            time = now
        end
        return count, time, amount, extra, extra > 0 and amount + 1 or amount
    elseif kind == LOG then
        if amount > 0 and time <= now - period then
            count, time, amount, extra = log_trim(k, now - period, count, amount, extra)
            values[k], changed[k] = pack('<Bddddd', LOG, period, count, time, amount, extra) ..
                values[k]:sub(BLOCK_AT), true
        end
    elseif now >= time then
        time, amount = next_window_end(amount > 0 and time or -MOST, period, bounds), 0
    end
    return count, time, amount, extra, amount
end

-- Returns the record, and a new expiry if the last will not do.
local function seal(t, count, time, amount, extra, blocked, expires)
    local kind, period, whole, slack = t.kind, t.period, time, 0
    if kind == COUNTER then
        whole = time + period
    elseif kind == LOG then
        whole, expires = (extra > 0 and extra or now) + period, 0
    elseif t.is_bucket then
        -- Moving an expiry costs more than writing a record, so it is moved well ahead.
        whole, slack = time + (amount * period + extra) / count, period < 1e7 and period or 1e7
    end
    if blocked > whole then whole = blocked end
    local expiry = whole >= expires and floor((whole + slack) / 1e6) + 2
    return pack(RECORD, kind, period, count, time, amount, extra, blocked,
                expiry and (expiry - 1) * 1e6 or expires), expiry
end

local function put(k, value, expiry)
    values[k], changed[k] = value, true
    if expiry then expiries[k] = expiry end
end

local function put_block(k, blocked)
    local value = values[k]
    local expires = math.max(read('<d', value, BLOCK_AT + 8), (floor(blocked / 1e6) + 1) * 1e6)
    put(k, value:sub(1, BLOCK_AT - 1) .. pack('<dd', blocked, expires) ..
        value:sub(RECORD_BYTES + 1), expires / 1e6 + 1)
end

-- Returns nothing unless a view was kept under these very terms.
local function kept_view(k, t)
    local kind, period, count, time, amount, extra, capacity =
        read(RECORD, values[k], RECORD_BYTES + 1)
    if kind ~= t.kind or period ~= t.period or capacity ~= t.capacity or
        (t.is_bucket and count ~= t.drain) then
        return
    end
    if kind == LOG and time <= now - period then return 0, 0, 0, 0, 0 end
    return advance(k, kind, period, count, time, amount, extra, t.bounds)
end

local function carried(k, t, is_alike, time, amount, extra, used)
    local count = t.drain
    if not is_alike then
        count, time = advance(k, t.kind, t.period, count, 0, 0, 0, t.bounds)
        amount, extra = used, 0
        if t.kind == LOG and used > 0 then count, time, extra = 1, now, now end
    end
    if t.is_bucket and used > t.capacity then return count, time, t.capacity, 0, t.capacity end
    return count, time, amount, extra, used
end

-- The usage now under the terms `t`, the units in use, its block's end, its key's expiry (0 if the
-- key must be written whole), and whether that usage is only a view of the record.
local function load(k, t)
    local value = values[k]
    if not value then
        local count, time = advance(k, t.kind, t.period, t.drain, 0, 0, 0, t.bounds)
        return count, time, 0, 0, 0, 0, 0, false
    end
    local kind, period, count, time, amount, extra, blocked, expires = read(RECORD, value)
    local is_alike, used = kind == t.kind and period == t.period, 0
    if blocked > now + t.block and t.block > 0 then -- a reload has shortened it
        blocked = now + t.block
        put_block(k, blocked)
    end
    count, time, amount, extra, used =
        advance(k, kind, period, count, time, amount, extra, is_alike and t.bounds)
    if #value > RECORD_BYTES then expires = 0 end

    local view = used > 0 and #value > RECORD_BYTES and {kept_view(k, t)}
    if view and view[1] then
        count, time, amount, extra, used = unpack(view)
    elseif is_alike and not (t.is_bucket and (count ~= t.drain or used > t.capacity)) then
        return count, time, amount, extra, used, blocked, expires, false
    else
        count, time, amount, extra, used = carried(k, t, is_alike, time, amount, extra, used)
    end
    return count, time, amount, extra, used, blocked, 0, true
end

-- The same, for a caller that will write the usage back in any case.
local function take(k, t)
    local count, time, amount, extra, _, blocked, expires, is_view = load(k, t)
    if is_view and t.kind == LOG and amount > 0 then log_insert(k, time, amount, 0) end
    return count, time, amount, extra, blocked, expires
end

local function waits_too_long(t, time, amount, extra)
    local patience = t.max_wait + now - time
    if patience < 0 then return true end
    local units, part = multiply_divide(t.drain, patience, t.period)
    return amount > units or (amount == units and extra > part)
end

-- Returns what to answer and whether it fits. If it may be charged, also what `commit` needs.
local function check(k, t, before)
    local count, time, amount, extra, used, blocked, expires, is_view = load(k, t)
    local kind, cost, log = t.kind, t.cost, nil
    local is_over, is_blocked = used + cost > t.capacity, blocked > now and t.block > 0
    local fits = not (is_over or is_blocked or
        (kind == LEAKY and cost > 0 and waits_too_long(t, time, amount, extra)))

    if kind == LOG then
        before = log_summary(k, t, count, time, amount, extra, blocked)
    elseif expires == 0 and before then
        before = pack(RECORD, kind, t.period, count, time, amount, extra, blocked, 0)
    end
    if t.deed == LOOK then return before, fits end
    if not fits and is_view then
        put(k, values[k]:sub(1, RECORD_BYTES) ..
            pack(RECORD, kind, t.period, count, time, amount, extra, t.capacity, 0))
    end
    if is_over and cost > 0 and t.block > 0 and not is_blocked then
        if not values[k] then put(k, seal(t, count, time, amount, extra, 0, 0)) end
        put_block(k, now + t.block)
    end
    if not fits or cost == 0 then return before, fits end
    if kind == LOG then
        log, count = is_view and amount > 0 and {time = time, cost = amount} or count, count + 1
        if amount == 0 or now < time then time = now end
        if now > extra then extra = now end
    end
    local value, expiry = seal(t, count, time, amount + cost, extra, blocked, expires)
    return before, true, value, expiry, log
end

-- `log` is how many entries a log has or, for a view, the one entry that it has yet to be given.
local function commit(k, t, value, expiry, log)
    if type(log) == 'table' then
        log_insert(k, log.time, log.cost, 0)
        log = 1
    end
    if log then log_insert(k, now, t.cost, log) end
    put(k, value, expiry)
end

-- What a daemon admitted by itself. `earlier` is a log entry's age, or the previous window's count.
local function add(k, t)
    local count, time, amount, extra, blocked, expires = take(k, t)
    if t.kind == LOG then
        local at = now - t.earlier
        log_insert(k, at, t.cost, count)
        count, time, extra = count + 1, amount > 0 and math.min(time, at) or at, math.max(extra, at)
    elseif t.kind == COUNTER then
        extra = math.min(extra + t.earlier, MOST)
    end
    amount = math.min(amount + t.cost, MOST)
    if t.is_bucket and amount >= t.capacity then amount, extra = t.capacity, 0 end
    put(k, seal(t, count, time, amount, extra, blocked, expires))
end

-- Takes back whatever may still be in use of a charge that was made at the time `earlier`.
local function refund(k, t)
    local count, time, amount, extra, blocked, expires = take(k, t)
    local start = time - t.period
    if t.bounds then start = time == t.bounds[3] and t.bounds[2] or now end
    if t.kind == LOG then
        count, time, amount, extra = log_remove(k, t.earlier, t.cost, count, time, amount, extra)
    elseif t.is_bucket then
        local units, part = multiply_divide(count, math.max(now - t.earlier, 0), t.period)
        units, part = bucket_less(t.cost, 0, units, part, t.period)
        amount, extra = bucket_less(amount, extra, units, part, t.period)
    elseif t.earlier >= start then
        amount = math.max(amount - t.cost, 0)
    elseif t.kind == COUNTER and t.earlier >= start - t.period then
        extra = math.max(extra - t.cost, 0)
    end
    put(k, seal(t, count, time, amount, extra, blocked, expires))
end

local function forget(k)
    call('UNLINK', KEYS[k], log_key(k))
    values[k], changed[k], expiries[k], logs[k] = false, nil, nil, nil
end

local function read_terms(packed)
    local all, at = {}, 1
    while at <= #packed do
        local deed, kind, dry_run, period, rate, capacity, cost, block, max_wait, earlier, after =
            read('<BBBddddddd', packed, at)
        local is_bucket, bounds = kind == TOKEN or kind == LEAKY, false
        if kind > 8 then
            bounds, after = {read('<ddddd', packed, after)}, after + 40
        end
        all[#all + 1], at = {
            deed = deed, kind = kind, dry_run = dry_run == 1, period = period,
            capacity = capacity, cost = cost, block = block, max_wait = max_wait, earlier = earlier,
            bounds = bounds, is_bucket = is_bucket, drain = is_bucket and rate or 0,
            is_plain = deed == DECIDE and cost > 0 and block == 0 and kind ~= LOG and kind ~= LEAKY,
        }, after
    end
    return all
end

local function read_values(count)
    local most = 4000 -- Lua's stack holds 8000
    values = call('MGET', unpack(KEYS, 1, count < most and count or most))
    for k = most + 1, count do values[k] = call('GET', KEYS[k]) end
end

local function write_values(count)
    for k = 1, count do
        local expiry = expiries[k]
        if expiry then
            call('SET', KEYS[k], values[k], 'EXAT', digits(expiry))
            if logs[k] then call('EXPIREAT', logs[k], digits(expiry)) end
        elseif changed[k] then
            call('SETRANGE', KEYS[k], '0', values[k])
        end
    end
end

local ABSENT = string.rep('\0', RECORD_BYTES)
local held, holding, enforced_fit, all_fit = {}, 0, true, true

-- Does one item, and returns its answer. Charges are held back until their order's last item.
local function step(k, t, is_last)
    local before, fits, value, expiry, log = values[k], nil, nil, nil, nil
    if t.deed == FORGET then
        before = forget(k)
    elseif before and #before ~= RECORD_BYTES and #before ~= 2 * RECORD_BYTES then
        -- It is not ours to read, nor to overwrite.
        before, enforced_fit, all_fit = string.rep('\255', RECORD_BYTES), false, false
    elseif t.deed <= LOOK then
        before, fits, value, expiry, log = check(k, t, before)
        if not fits then all_fit, enforced_fit = false, enforced_fit and t.dry_run end
    elseif t.deed == ADD then
        before = add(k, t)
    elseif before then
        before = refund(k, t)
    end
    if is_last then
        if value and (all_fit or (enforced_fit and not t.dry_run)) then
            commit(k, t, value, expiry, log)
        end
        for i = 1, holding, 5 do
            if all_fit or (enforced_fit and not held[i + 1].dry_run) then
                commit(unpack(held, i, i + 4))
            end
        end
        holding, enforced_fit, all_fit = 0, true, true
    elseif value then
        held[holding + 1], held[holding + 2] = k, t
        held[holding + 3], held[holding + 4], held[holding + 5] = value, expiry, log
        holding = holding + 5
    end
    return before or ABSENT
end

-- Does orders of one item each, on keys that nothing else in the batch touches. It is `step` with
-- short cuts for a charge that fits under the terms that its key was last counted under.
local function stride(first, last, t, answer)
    local own_kind, own_period, drain = t.is_plain and t.kind, t.period, t.drain
    local cost, room, answered = t.cost, t.capacity - t.cost, #answer - first + 1
    -- Within a window only the amount changes, and light users' records are often the very same.
    local keys, is_window, amounts = KEYS, not t.is_bucket, {}
    for k = first, last do
        local value = values[k]
        local new_amount, fits = amounts[value], false
        if not new_amount and own_kind and value and #value == RECORD_BYTES then
            local kind, period, count, time, amount, extra, blocked, expires = read(RECORD, value)
            local is_alike, used = kind == own_kind and period == own_period and count == drain, 0
            if is_alike and is_window and amount + extra <= room and
                now < time and now >= time - period then
                new_amount = pack('<d', amount + cost)
                amounts[value] = new_amount
            elseif is_alike then
                count, time, amount, extra, used =
                    advance(k, kind, period, count, time, amount, extra, t.bounds)
                fits = used <= room
                if fits then
                    put(k, seal(t, count, time, amount + cost, extra, blocked, expires))
                end
            end
        end
        if new_amount then call('SETRANGE', keys[k], AMOUNT_AT, new_amount) end
        answer[answered + k] = (new_amount or fits) and value or step(k, t, true)
    end
end

-- Each item is a key's number, its terms' number, whether it ends its order, and 0 or a stride.
local function run(items, terms)
    local answer, at = {pack('<d', now)}, 1
    while at <= #items do
        local k, number, is_last, length
        k, number, is_last, length, at = read('<iiBB', items, at)
        if length > 0 then
            stride(k, k + length - 1, terms[number], answer)
        else
            answer[#answer + 1] = step(k, terms[number], is_last == 1)
        end
    end
    return table.concat(answer)
end

-- The keys of the records come first. Those of the logs follow, for a Cluster to check.
local record_count = tonumber(ARGV[1])
read_values(record_count)
local answer = run(ARGV[3], read_terms(ARGV[2]))
write_values(record_count)
return answer
