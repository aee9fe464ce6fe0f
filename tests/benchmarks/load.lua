-- For wrk: POSTs the lines of a file in turn, each time with a new serial number, and counts the
-- replies that hold the expected text.
local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local marker = "@serial@"
  requests, expected, serial, wrong = {}, args[2], tonumber(args[3]), 0
  for line in io.lines(args[1]) do
    local body = line:gsub(marker, "@serial@....")
    local text = wrk.format("POST", nil, nil, body)
    local parts, from = {}, 1
    while true do
      local first, last = text:find("@serial@....", from, true)
      table.insert(parts, text:sub(from, first and first - 1))
      if not first then break end
      from = last + 1
    end
    table.insert(requests, parts)
  end
end

function request()
  serial = serial + 1
  return table.concat(requests[serial % #requests + 1], string.format("%012d", serial))
end

function response(status, headers, body)
  if status >= 300 or not body:find(expected, 1, true) then
    wrong = wrong + 1
    sample = body:sub(1, 600)
  end
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    "\nRESULT %d %d %d %d %d %s\n",
    summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    threads[1]:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout,
    threads[1]:get("sample") or ""
  ))
end
