-- Sends prepared requests in turn, each under a new id, and checks every reply.
-- Arguments: the file of requests (NUL between them), the text that stands for the id in them,
-- the first id (as wide as that text), a text that each reply must hold, and a reply's least length.
local requests, id, marker, least = {}, 0, "", 0
local threads = {}
wrong, sample = 0, ""

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local all, placeholder, from = io.open(args[1], "rb"):read("*a"), args[2], 1
  while from <= #all do
    local first, last = all:find(placeholder, from, true)
    local stop = all:find("\0", last, true)
    table.insert(requests, { all:sub(from, first - 1), all:sub(last + 1, stop - 1) })
    from = stop + 1
  end
  id, marker, least = tonumber(args[3]), args[4], tonumber(args[5])
end

function request()
  id = id + 1
  local parts = requests[id % #requests + 1]
  return parts[1] .. id .. parts[2]
end

function response(status, _, body)
  if status ~= 200 or #body < least or not body:find(marker, 1, true) or not body:find('"result"', 1, true) then
    wrong, sample = wrong + 1, status .. " " .. body:sub(1, 300)
  end
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '\n{"calls":%d,"seconds":%f,"p50":%f,"p99":%f,"wrong":%d,"broken":%d}\n%s',
    summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    threads[1]:get("wrong"), errors.connect + errors.read + errors.write + errors.timeout,
    threads[1]:get("sample")))
end
