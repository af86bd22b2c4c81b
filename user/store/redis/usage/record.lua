
-- A key's record, and how windows and buckets change with time.

local char = string.char

-- A kind is an algorithm and a calendar: see kind_of in codec.c. Any not named is a fixed window.
local COUNTER, LOG, TOKEN, LEAKY = 1, 2, 4, 5

-- kind, period, count, time, amount, extra, when its block ends, when the key expires
--   fixed window, counter: `time` is its end, `amount` its count, and `extra` the previous one's
--   sliding window: `amount` in slots from `time` on, `count` in the newest. `extra` is 0 with
--     one slot, or else a byte with the newest slot's number, and then the slots before it
--   bucket: holds amount + extra / period units at `time`, and drains `count` a period
--   log: `count` entries from `time` to `extra`, which cost `amount` together
-- A second record may follow: a kept view (store/entries.h), with a capacity for a block's end.
local RECORD = '<Bddddddd'
-- In place of a block that is over: a settlement has lowered the usage.
local REFUNDED = 1

-- As `enum charged` in operation.h.
local CHARGED_ENFORCED, CHARGED_NONE = '\253', '\254'

-- A sliding window's is narrower: see WINDOW_RECORD. A byte is added where it would be as long as
-- other records, since a daemon of 0.1.0 tells by the length alone what it must leave alone.
local function record_of(kind, period, count, time, amount, extra, blocked, expires)
    if kind ~= WINDOW then
        return pack(RECORD, kind, period, count, time, amount, extra, blocked, expires)
    elseif extra == 0 then
        return pack(WINDOW_RECORD, kind, amount, blocked, amount - count, time, period, 0, 0)
    end
    local size = #extra - 1
    return pack(WINDOW_WITH_SLOTS, kind, amount, blocked, amount - count, time, period, size,
        byte(extra), sub(extra, 2), (WINDOW_RECORD_BYTES + size) % RECORD_BYTES == 0 and '\0' or '')
end

-- Returns the fields of the record at a place in a value, and the place after it; or nothing if the
-- value ends too soon. A sliding window gives 1 for its expiry, which is set anew with each change.
local function fields_of(value, at)
    if byte(value, at) ~= WINDOW then
        if #value - at + 1 >= RECORD_BYTES then return read(RECORD, value, at) end
    elseif #value - at + 1 >= WINDOW_RECORD_BYTES then
        local _, amount, blocked, older, time, period, size, _, after =
            read(WINDOW_RECORD, value, at)
        local extra = size > 0 and sub(value, after - 1, after + size - 1) or 0
        if (WINDOW_RECORD_BYTES + size) % RECORD_BYTES == 0 then size = size + 1 end
        return WINDOW, period, amount - older, time, amount, extra, blocked, 1, after + size
    end
end

local function slot_width(period)
    return period < SLOTS and 1 or (period - period % SLOTS) / SLOTS
end

-- By the number of each key whose value is to be written: its new expiry, or true.
local changes = {}

local function put(k, value, expiry)
    values[k], changes[k] = value, expiry or changes[k] or true
end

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
    while b >= 1 and b < 2 ^ 53 do
        if b % 2 == 1 then
            quotient, remainder = quotient + whole, remainder + part
            if remainder >= divisor then quotient, remainder = quotient + 1, remainder - divisor end
        end
        b, whole, part = (b - b % 2) / 2, whole * 2, part * 2
        if part >= divisor then whole, part = whole + 1, part - divisor end
    end
    return quotient, remainder
end

-- What a bucket holds after draining for `span`. The margin is more than rounding can be off by.
local function drained(amount, extra, count, period, span)
    if count * span > (amount + 2) * period then return 0, 0 end
    local units, part = multiply_divide(count, span, period)
    amount, extra = amount - units, extra - part
    if extra < 0 then amount, extra = amount - 1, extra + period end
    if amount < 0 then return 0, 0 end
    return amount, extra
end

-- How long a bucket under the parameters `t` takes to drain so much.
local function drain_time(t, units, part)
    local time, left = multiply_divide(units, t.period, t.drain)
    left = left + part
    return time + (left - left % t.drain) / t.drain + (left % t.drain > 0 and 1 or 0)
end

-- Charges at the time `at`, or in the newest slot if that is later. Returns the usage.
local function add_to_window(period, count, time, amount, extra, at, cost)
    if amount == 0 then return cost, at, cost, 0 end
    local width, newest = slot_width(period), extra ~= 0 and byte(extra) or 0
    local slot = (at - time - (at - time) % width) / width
    if slot <= newest then return count + cost, time, amount + cost, extra end
    return cost, time, amount + cost,
        char(slot) .. (extra ~= 0 and sub(extra, 2) or '') .. packed_slot(count, slot - newest - 1)
end

-- Lets time pass, except for a log. Returns the usage, and the units in use.
-- `bounds` are those of the days or months around now. As in C, no window is cut to a sliver.
local function advance(kind, period, count, time, amount, extra, bounds)
    if kind == WINDOW then
        local horizon = now - period
        if time > horizon then return time, amount, extra, amount end
        local width = slot_width(period)
        local newest = extra ~= 0 and time + byte(extra) * width or time
        if newest <= horizon then return 0, 0, 0, 0 end
        local at, oldest, gone = pass_slots(extra, 2, #extra, time, width, horizon)
        extra = at <= #extra and char((newest - oldest) / width % 256) .. sub(extra, at) or 0
        return oldest, amount - gone, extra, amount - gone
    elseif kind == COUNTER then
        if now >= time then
            if amount > 0 and now - time < period then
                time, amount, extra = time + period, 0, amount
            else
                time, amount, extra = now - now % period + period, 0, 0
            end
        end
        if extra == 0 then return time, amount, 0, amount end
        local share, part = multiply_divide(extra, time - now, period)
        return time, amount, extra, amount + (part > 0 and share + 1 or share)
    elseif kind == TOKEN or kind == LEAKY then
        if now > time then
            time, amount, extra = now, drained(amount, extra, count, period, now - time)
        end
        return time, amount, extra, extra > 0 and amount + 1 or amount
    elseif kind == LOG or now < time then
        return time, amount, extra, amount
    end
    local last_end = amount > 0 and time or -math.huge
    for i = 2, bounds and 4 or 0 do
        local first, last = bounds[i - 1], bounds[i]
        if first <= now and now < last then
            return last - last_end < (last - first) / 2 and bounds[i + 1] or last, 0, 0, 0
        end
    end
    return (now - last_end < period and last_end or now - now % period) + period, 0, 0, 0
end

-- Returns the record under the parameters `t`, and a new expiry in seconds if the last will not do.
local function encode(t, count, time, amount, extra, blocked, expires)
    local kind, period, whole, slack, expiry = t.kind, t.period, time, 0, nil
    if kind == WINDOW then
        whole, expires = (amount > 0 and time or now) + period, 0
        if extra ~= 0 then whole = whole + byte(extra) * slot_width(period) end
        -- fast_path.lua keeps an expiry for as long as it is in the same step.
        if period >= LONG_PERIOD then whole = whole - whole % EXPIRY_STEP + EXPIRY_STEP - 1e6 end
    elseif kind == COUNTER then
        whole = time + period
    elseif kind == LOG then
        whole, expires = (extra > 0 and extra or now) + period, 0
    elseif t.drain > 0 then
        -- Moving an expiry costs more than writing a record, so it is moved well ahead.
        whole, slack = time + (amount * period + extra) / count, period < 1e7 and period or 1e7
    end
    if blocked > whole then whole = blocked end
    if whole >= expires then
        expiry = (whole + slack) / 1e6
        expiry = expiry - expiry % 1 + 2
        expires = (expiry - 1) * 1e6
    end
    return record_of(kind, period, count, time, amount, extra, blocked, expires), expiry
end
