
-- The usual decision: one sliding window, on a key that nothing else in the batch touches. It is
-- charged here if it fits. All else is left to decide.lua, which writes the same records, but must
-- first make all the functions of the files in between.

-- A sliding window's record: kind, amount, when its block ends, how much of the amount lies before
-- the newest slot, time, period, the length of the slots that follow, and the newest slot's number.
-- See record.lua. Each field that is read or packed costs, so those that change alone come first.
local WINDOW_RECORD, WINDOW_RECORD_BYTES, RECORD_BYTES = '<BdI7dI7I7HB', 41, 57
-- The same, followed by two strings.
local WINDOW_WITH_SLOTS = '<BdI7dI7I7HBc0c0'
local WINDOW, SLOTS = 6, 50
-- Moving an expiry costs Redis more than keeping it, so a long window's is rounded up to a step.
local LONG_PERIOD, EXPIRY_STEP = 60e6, 10e6
-- What is answered for a key that has no record.
local ABSENT = '\0'

-- The numbers of the keys that are left, as a set.
local left_over

while fast_at < params_at do
    local first, last, period, room, cost
    first, last, period, room, cost, fast_at = read('<iiddd', batch, fast_at)
    local horizon, width = now - period, period < SLOTS and 1 or (period - period % SLOTS) / SLOTS
    local step = period >= LONG_PERIOD and EXPIRY_STEP or 1e6
    local fresh, last_expiry, expiry_text
    for k = first, last do
        -- `start` is that of the newest slot, and `old_start` what the key's expiry was set for.
        local value, record, start, old_start = values[k], nil, now, -period
        if not value then
            fresh = fresh or pack(WINDOW_RECORD, WINDOW, cost, 0, 0, now, period, 0, 0)
            values[k], record = ABSENT, fresh
        elseif #value >= WINDOW_RECORD_BYTES then
            local kind, amount, blocked, older, time, its_period, size, newest, at =
                read(WINDOW_RECORD, value)
            local length = WINDOW_RECORD_BYTES + size
            old_start = time + newest * width
            if kind ~= WINDOW or its_period ~= period or blocked >= now or now < old_start or
                #value ~= length and (#value ~= length + 1 or length % RECORD_BYTES > 0) then
                record = nil
            elseif amount == 0 or old_start <= horizon then
                record = pack(WINDOW_RECORD, WINDOW, cost, blocked, 0, now, period, 0, 0)
            elseif now < old_start + width then
                record, start = amount <= room and pack('<d', amount + cost), nil
            else
                local count, gone = amount - older, 0
                if time <= horizon then
                    at, time, gone = pass_slots(value, at, length, time, width, horizon)
                end
                start, amount = now - (now - time) % width, amount - gone
                if amount <= room and time > horizon and time <= old_start then
                    local slot = packed_slot(count, (start - old_start) / width - 1)
                    record = pack(WINDOW_WITH_SLOTS, WINDOW, amount + cost, blocked, amount, time,
                        period, length + 1 - at + #slot, (start - time) / width,
                        sub(value, at, length), slot)
                    if #record % RECORD_BYTES == 0 then record = record .. '\0' end
                end
            end
        end
        if not record then
            left_over = left_over or {}
            left_over[k] = true
        elseif not start then -- only the amount changes
            call('SETRANGE', keys[k], '1', record)
        elseif start + period - (start + period) % step > old_start + period then
            local expiry = (start + period - (start + period) % step + step) / 1e6 + 1
            if expiry ~= last_expiry then
                last_expiry, expiry_text = expiry, string.format('%d', expiry)
            end
            call('SET', keys[k], record, 'EXAT', expiry_text)
        elseif #record == #value then
            call('SETRANGE', keys[k], '0', record)
        else
            call('SET', keys[k], record, 'KEEPTTL')
        end
    end
end
if simple_count == record_count and not left_over then
    if record_count == 1 then return pack('<dc0', now, values[1]) end
    values[0] = pack('<d', now)
    return table.concat(values, '', 0)
end
