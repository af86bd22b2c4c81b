-- Rateweir for HAProxy: settles a ticket when its request ends, however it ends. SPOE's rules run
-- only when a server's headers arrive. Copy this file to /etc/haproxy/.
--
--     filter lua.rateweir ADDRESS [NAME=VARIABLE]...
--
-- ADDRESS is the policy's listen.spoe. Each pair adds an argument to the message `settle`.

local HELLO, NOTIFY, AGENT_HELLO, ACK = 1, 3, 101, 103
local UINT32, STRING = "\3", "\8"
local TIMEOUT = 2 -- seconds
local MAX_QUEUED = 10000 -- beyond this, while the daemon is stuck, tickets are left to lapse

local function varint(number)
    if number < 240 then return string.char(number) end
    local bytes = string.char(number & 0xff | 240)
    number = (number - 240) >> 4
    while number >= 128 do
        bytes = bytes .. string.char(number & 0xff | 128)
        number = (number - 128) >> 7
    end
    return bytes .. string.char(number)
end

local function text(value) return varint(#value) .. value end

local function item(name, value) return text(name) .. STRING .. text(tostring(value)) end

local function frame(kind, id, payload)
    return string.pack(">s4", string.pack(">BI4", kind, 1) .. varint(id) .. varint(id) .. payload)
end

local function receives(socket, kind)
    local length = socket:receive(4)
    local body = length and #length == 4 and socket:receive((string.unpack(">I4", length)))
    return body and body:byte() == kind
end

-- Whether the daemon has acknowledged them all.
local function send(address, messages)
    local socket = core.tcp()
    local frames = {frame(HELLO, 0, item("supported-versions", "2.0") .. item("capabilities", "")
        .. text("max-frame-size") .. UINT32 .. varint(16380))}
    for id, message in ipairs(messages) do frames[id + 1] = frame(NOTIFY, id, message) end

    socket:settimeout(TIMEOUT)
    local ok = socket:connect(address) and socket:send(table.concat(frames))
        and receives(socket, AGENT_HELLO)
    for _ = 1, #messages do ok = ok and receives(socket, ACK) end
    socket:close()
    return ok
end

-- A filter cannot wait, so a task does. Settling twice changes nothing, so it may try again.
local function send_queue(daemon)
    while #daemon.queue > 0 do
        local messages = daemon.queue
        daemon.queue = {}
        if not send(daemon.address, messages) and not send(daemon.address, messages) then
            core.Warning(("rateweir: no answer from %s: %d tickets will lapse")
                :format(daemon.address, #messages))
        end
    end
    daemon.is_sending = false
end

local function settlement(txn, ticket, variables)
    local items = {item("ticket", ticket)}
    for name, variable in pairs(variables) do
        local value = txn:get_var(variable)
        if value then table.insert(items, item(name, value)) end
    end
    return text("settle") .. string.char(#items) .. table.concat(items)
end

local Filter = {id = "Rateweir's settlement", flags = filter.FLT_CFG_FL_HTX}
Filter.__index = Filter

function Filter:new() return setmetatable({daemon = self.daemon}, Filter) end

-- Takes the ticket away from the configuration's own rule, which would settle it too soon.
function Filter:start_analyze(txn)
    self.ticket = self.ticket or txn:get_var("txn.rateweir.ticket")
    if self.ticket then txn:unset_var("txn.rateweir.ticket") end
end

function Filter:end_analyze(txn)
    local daemon = self.daemon
    self:start_analyze(txn)
    if not self.ticket or #daemon.queue >= MAX_QUEUED then return end
    table.insert(daemon.queue, settlement(txn, self.ticket, daemon.variables))
    self.ticket = nil
    if not daemon.is_sending then
        daemon.is_sending = true
        core.register_task(function() send_queue(daemon) end)
    end
end

core.register_filter("rateweir", Filter, function(configured, words)
    local address = assert(words[1], "filter lua.rateweir needs the address of listen.spoe")
    local variables = {status = "txn.rateweir.answer"}
    for i = 2, #words do
        local name, variable = words[i]:match("^([^=]+)=(.+)$")
        assert(name, "filter lua.rateweir takes NAME=VARIABLE, not " .. words[i])
        variables[name] = variable
    end
    configured.daemon = {address = address, variables = variables, queue = {}}
    return configured
end)
