
-- The usual decision: one sliding window, on a key that nothing else in the batch touches. It is
-- charged here if it fits and its counts are small. All else is left to decide.lua, which writes
-- the same records, but must first make all the functions of the files in between.

-- kind, period, count, time, amount, when its block ends, and the length of `extra`, which follows:
-- see record.lua and window.lua.
local WINDOW_RECORD, WINDOW_RECORD_BYTES, RECORD_BYTES = '<BI7I7I7I7I7H', 38, 57
local WINDOW, SLOTS, MEDIUM, GAP = 6, 50, 0xe000, 0xf000
-- Moving an expiry costs Redis more than keeping it, so a long window's is rounded up to a step.
local LONG_PERIOD, EXPIRY_STEP = 60e6, 10e6
-- What is answered for a key that has no record.
local ABSENT = '\0'

-- The numbers of the keys that are left, as a set.
local left_over

while fast_at < params_at do
    local first, last, period, room, cost
    first, last, period, room, cost, fast_at = read('<iiddd', batch, fast_at)
    local horizon, width = now - period, (period - period % SLOTS) / SLOTS
    local step = period >= LONG_PERIOD and EXPIRY_STEP or 1e6
    local fresh, expiries = nil, first < last and {}
    for k = first, last do
        -- `finish` is when the newest slot leaves the window.
        local value, record, finish, old_finish = values[k], nil, now + period, 0
        if not value then
            fresh = fresh or pack(WINDOW_RECORD, WINDOW, period, cost, now, cost, 0, 0)
            values[k], record = ABSENT, fresh
        elseif #value >= WINDOW_RECORD_BYTES then
            local kind, its_period, count, time, amount, blocked, size = read(WINDOW_RECORD, value)
            local length, at = WINDOW_RECORD_BYTES + size, WINDOW_RECORD_BYTES + 2
            local newest = size > 0 and byte(value, at - 1) or 0
            if kind ~= WINDOW or its_period ~= period or blocked >= now then
                record = nil
            elseif amount == 0 and #value == WINDOW_RECORD_BYTES then -- all has been refunded
                record = pack(WINDOW_RECORD, WINDOW, period, cost, now, cost, blocked, 0)
                old_finish = time + period
            elseif amount > 0 and amount < MEDIUM and
                #value == length + (length % RECORD_BYTES == 0 and 1 or 0) then
                while time <= horizon and at < length do -- drops the slots that have left
                    local low, high, gap, mark = byte(value, at, at + 3)
                    local slots = mark and mark * 256 >= GAP and gap + mark * 256 - GAP + 1 or 1
                    time, newest = time + slots * width, newest - slots
                    amount, at = amount - low - high * 256, at + (slots > 1 and 4 or 2)
                end
                local slot = (now - time - (now - time) % width) / width
                if time <= horizon or amount > room or slot < newest then
                    record = nil
                elseif slot > newest then
                    local gap = slot - newest - 1
                    size = (at < length and length - at + 1 or 0) + (gap > 0 and 5 or 3)
                    finish = time + slot * width + period
                    old_finish = time + newest * width + period
                    record = pack(gap > 0 and '<BI7I7I7I7I7HBc0HH' or '<BI7I7I7I7I7HBc0H', kind,
                        period, cost, time, amount + cost, blocked, size, slot,
                        sub(value, at, length), count, GAP + gap)
                    if #record % RECORD_BYTES == 0 then record = record .. '\0' end
                elseif at == WINDOW_RECORD_BYTES + 2 then -- the slots and the expiry stay
                    record, finish =
                        pack('<BI7I7I7I7', kind, period, count + cost, time, amount + cost), nil
                end
            end
        end
        if not record then
            left_over = left_over or {}
            left_over[k] = true
        elseif not finish then
            call('SETRANGE', keys[k], '0', record)
        elseif finish - finish % step <= old_finish then
            call('SET', keys[k], record, 'KEEPTTL')
        else
            local expiry = (finish - finish % step + step) / 1e6 + 1
            local text = expiries and expiries[expiry] or string.format('%d', expiry)
            if expiries then expiries[expiry] = text end
            call('SET', keys[k], record, 'EXAT', text)
        end
    end
end
if simple_count == record_count and not left_over then
    return pack('<dc0', now, record_count == 1 and values[1] or table.concat(values))
end
