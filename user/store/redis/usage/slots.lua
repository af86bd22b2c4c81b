
-- A sliding window's slots, packed as user/limit/sliding_window.c says.

-- Passes the slots that began by `horizon`. They lie in `bytes` from `at` to `last`, and the first
-- begins at `time`. Returns where the others lie, when they begin, and the count of those passed.
local function pass_slots(bytes, at, last, time, width, horizon)
    local MEDIUM, GAP, LARGE = 0xe000, 0xf000, 0xffff
    local sum = 0
    while time <= horizon and at <= last do
        local low, high, third, fourth = byte(bytes, at, at + 3)
        local count = low + 256 * (high or 0)
        at, time = at + 2, time + width
        if count >= MEDIUM then
            if count == LARGE then
                count, at = struct.unpack('<I7', bytes .. '\0\0\0\0\0\0\0', at)
            else
                count, at = (count - MEDIUM) * 256 + (third or 0), at + 1
            end
            third, fourth = byte(bytes, at, at + 1)
        end
        local word = fourth and third + 256 * fourth or 0
        if word >= GAP and word ~= LARGE then at, time = at + 2, time + (word - GAP) * width end
        sum = sum + count
    end
    return at, time, sum
end

-- `gap` is how many empty slots follow it.
local function packed_slot(count, gap)
    local MEDIUM, GAP, LARGE = 0xe000, 0xf000, 0xffff
    if count < MEDIUM then return pack(gap > 0 and '<HH' or '<H', count, GAP + gap) end
    if count >= (GAP - MEDIUM) * 256 then
        return pack(gap > 0 and '<HI7H' or '<HI7', LARGE, count, GAP + gap)
    end
    local low = count % 256
    return pack(gap > 0 and '<HBH' or '<HB', MEDIUM + (count - low) / 256, low, GAP + gap)
end
