
-- When the calls of a leaky bucket leave, as in store/turns.h and `find_turn` in store/memory.c.
-- Its key holds the start and the end of each busy span, and exists only while they are needed.

local turns

local function open_turns()
    local MOST_SPANS, LONGEST = 64, 36600 * 86400e6
    -- By a key's number, its spans as they are stored; and the leaky buckets of this operation.
    local stored, queues = {}, {}
    turns = {}

    local function key_of(k)
        return keys[k] .. ':turns'
    end

    function turns.stored(k)
        local value = stored[k] or call('MGET', key_of(k))[1] or ''
        stored[k] = #value % 16 == 0 and #value <= 16 * MOST_SPANS and value or ''
        return stored[k]
    end

    -- Those that are not over, as one list of starts and ends.
    local function spans_of(k)
        local value, spans = turns.stored(k), {}
        for at = 1, #value, 16 do
            local first, last = read('<dd', value, at)
            if last > now then spans[#spans + 1], spans[#spans + 2] = first, last end
        end
        return spans
    end

    local function first_free(queue, start)
        local spans = queue.spans
        if #spans == 0 then return math.max(start, queue.finish) end
        for i = 1, #spans, 2 do
            if start + queue.length <= spans[i] then break end
            start = math.max(start, spans[i + 1])
        end
        return start
    end

    local function close_shortest_gap(spans)
        local at = 2
        for i = 4, #spans - 2, 2 do
            if spans[i + 1] - spans[i] < spans[at + 1] - spans[at] then at = i end
        end
        table.remove(spans, at)
        table.remove(spans, at)
    end

    local function with_span(old, first, last)
        local spans, i = {}, 1
        while i < #old and old[i] <= last do
            if old[i + 1] >= first then
                first, last = math.min(first, old[i]), math.max(last, old[i + 1])
            else
                spans[#spans + 1], spans[#spans + 2] = old[i], old[i + 1]
            end
            i = i + 2
        end
        spans[#spans + 1], spans[#spans + 2] = first, last
        for rest = i, #old do spans[#spans + 1] = old[rest] end
        if #spans > 2 * MOST_SPANS then close_shortest_gap(spans) end
        return spans
    end

    local function book(queue, turn)
        local spans = queue.spans
        if #spans == 0 and turn == queue.finish then return end
        if #spans == 0 and queue.finish > now then spans = {now, queue.finish} end
        spans = with_span(spans, turn, turn + queue.length)
        stored[queue.k] = pack('<' .. string.rep('d', #spans), unpack(spans))
        call('SET', key_of(queue.k), stored[queue.k], 'EXAT', digits(spans[#spans] / 1e6 + 2))
    end

    -- Notes a leaky bucket that has room for the operation's call.
    function turns.join(k, t, time, amount, extra)
        queues[#queues + 1] = {k = k, t = t, spans = spans_of(k), length = drain_time(t, t.cost, 0),
                               finish = time + drain_time(t, amount, extra)}
    end

    -- Ends the operation. Books its turn, and returns true, if all else fits and that is in time.
    function turns.settle(fits)
        local all, turn, tried, longest = queues, now, nil, 0
        if #all == 0 then return fits end
        queues = {}
        if not fits then return false end
        while turn ~= tried do
            tried = turn
            for _, queue in ipairs(all) do turn = first_free(queue, turn) end
        end
        for _, queue in ipairs(all) do
            longest = math.min(longest + drain_time(queue.t, queue.t.capacity, 0), LONGEST)
        end
        for _, queue in ipairs(all) do
            if turn - now > math.min(queue.t.max_wait, longest) then return false end
        end
        for _, queue in ipairs(all) do book(queue, turn) end
        return true
    end

    return turns
end
