-- Decides a batch of spends, with one read and at most one write for each caller. It follows
-- memory/decide.rs, and wire.rs is the other end of what it reads and returns.
--
-- KEYS     one for each caller
-- ARGV[1]  a test clock's time, or 0; then the batch's distinct plans, each a list of lines
-- ARGV[2]  for each key, the plan number of each of its spends as a byte, then a zero byte
--
-- Returns for each key its rows or an error, then how many keys were written.

local SPEND, PEEK, REFUND, FORCE = 1, 2, 3, 4
local LINE = '<I4BBBBBddddddd'
local ROW = '<dddddB' -- used, reset after, wait, then the receipt: tokens, time, epoch

local byte, call = string.byte, redis.pcall

local function read_plans(packed, position)
  local plans = {}
  while position <= #packed do
    local plan, count = {}, nil
    count, position = unpack('<I4', packed, position)
    for index = 1, count do
      local id, algorithm, action, flood, shadow, spent_epoch, limit, span, refill, amount, need, spent_at, spent
      id, algorithm, action, flood, shadow, spent_epoch, limit, span, refill, amount, need, spent_at, spent, position =
        unpack(LINE, packed, position)
      tallies[id] = tallies[id]
        or { id = id, caller = 0, used = 0, at = 0, expires = 0, extra = 0, epoch = 0, older = '' }
      plan[index] = {
        tally = tallies[id], algorithm = algorithm, action = action, flood = flood == 1, shadow = shadow == 1,
        limit = limit, span = span, width = math.ceil(span / 60), refill = refill, amount = amount, need = need,
        spent_at = spent_at, spent = spent, spent_epoch = spent_epoch, wait = 0,
      }
    end
    plans[#plans + 1] = plan
  end
  return plans
end

local rows, row_count, changed = {}, 0, false

-- Charges every spend among these lines or none, and says which.
local function decide_together(plan, first, last)
  local enforced_fit, all_fit = true, true
  for index = first, last do
    local line = plan[index]
    local tally, wait = line.tally, 0
    if tally.caller == caller then
      advance(tally, line)
    else
      clear(tally)
      hold(tally)
    end
    local over = tally.used + line.need - line.limit
    if over > 0 and line.action <= PEEK then
      wait = line.need > line.limit and NEVER or time_to_regain(tally, line, over)
      all_fit, enforced_fit = false, enforced_fit and line.shadow
    end
    line.wait = wait
  end
  for index = first, last do
    local line = plan[index]
    local tally, action, taken = line.tally, line.action, 0
    if action == SPEND then
      if all_fit or (enforced_fit and not line.shadow) then taken, changed = charge(tally, line), true end
    elseif action ~= PEEK then
      changed = true
      if action == REFUND then
        refund(tally, line)
      elseif action == FORCE then
        charge(tally, line)
      else
        reset(tally)
      end
    end
    -- Over the limit, the excess has to return before a token can be spent.
    local used = tally.used
    local awaited = used > line.limit and used - line.limit + 1 or 1
    local reset_after = time_to_regain(tally, line, awaited < used and awaited or used)
    row_count = row_count + 1
    rows[row_count] = pack(ROW, used, reset_after, line.wait, taken, tally.at, tally.epoch)
  end
  return enforced_fit
end

local time = redis.call('TIME')
local redis_now = time[1] * 1e6 + time[2]
local test_now, first_plan = unpack('<d', ARGV[1])
now = test_now > 0 and test_now or redis_now
-- A test clock may stand still, so its keys get an hour more on Redis's own.
local to_redis_time = test_now > 0 and redis_now - now + 3600e6 or 0
local plans, spends = read_plans(ARGV[1], first_plan), ARGV[2]

-- Formatted here, because some versions of Redis would pass a number on in exponent form.
local last_expires, last_text
local function expiry_text(expires)
  if expires ~= last_expires then
    last_expires, last_text = expires, string.format('%d', math.ceil((expires + to_redis_time) / 1000))
  end
  return last_text
end

local written = 0

-- Returns the caller's rows, or the error of a write.
local function decide_caller(key, stored, first_spend, last_spend)
  load(stored)
  row_count, changed = 0, false
  for position = first_spend, last_spend do
    local plan = plans[byte(spends, position)]
    if not plan[1].flood then
      decide_together(plan, 1, #plan)
    elseif decide_together(plan, 1, 1) then
      decide_together(plan, 2, #plan)
    end
  end
  -- A key that has lost its expiry is written again even if nothing was spent.
  if changed or (stored and call('PTTL', key) == -1) then
    local value, expires = save()
    local reply
    if stored then
      reply = call('SET', key, value, 'PXAT', expiry_text(expires > now and expires or now))
    elseif expires > now then
      -- MGET reads a key of another type as missing, and NX keeps that key from being overwritten.
      reply = call('SET', key, value, 'PXAT', expiry_text(expires), 'NX') or error('not a string', 0)
    end
    if reply and reply.err then return reply end
    if reply then written = written + 1 end
  end
  return row_count == 1 and rows[1] or table.concat(rows, '', 1, row_count)
end

local keys, replies, first_spend = KEYS, {}, 1
local values = #keys > 0 and redis.call('MGET', _G.unpack(keys))
for index = 1, #keys do
  local stop = string.find(spends, '\0', first_spend, true)
  local ok, reply = pcall(decide_caller, keys[index], values[index], first_spend, stop - 1)
  replies[index] = ok and reply or { err = 'BADVALUE ' .. tostring(reply) }
  first_spend = stop + 1
end
replies[#keys + 1] = written
return replies
